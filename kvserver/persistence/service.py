"""Persistence."""

from kvserver.engine.service import Service


class Persistence(Service):
    pass
