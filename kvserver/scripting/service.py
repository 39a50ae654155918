"""Scripting."""

from kvserver.engine.service import Service


class Scripting(Service):
    pass
