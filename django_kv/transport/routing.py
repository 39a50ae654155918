"""Chooses the server for each request."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

from django_kv.conf import Config
from django_kv.transport.channel import Channels
from django_kv.transport.connection import Connection, connect
from django_kv.transport.pool import Pool


class Node:
    """One server, as threads and event loops reach it."""

    def __init__(self, connect: Callable[[], Connection], config: Config) -> None:
        self.connect = connect
        self.pool = Pool(connect, config.socket_timeout)
        self.exchange = self.pool.exchange
        self.aexchange = Channels(self.pool).exchange


def connect_embedded(config: Config) -> Connection:
    launcher: Any = import_module("django_kv.transport.embedded")
    return connect(launcher.ensure_running(config), config)
