"""Replication."""

from kvserver.engine.service import Service


class Replication(Service):
    pass
