import signal
from contextlib import contextmanager

import pytest

from support.links import wait_for_sync
from support.servers import NO_PERSISTENCE


@pytest.fixture
def start_node(start_server):
    """`start_node(*flags, kind=, of=)` returns a connection, whose `.server` is the process.

    With `of`, it is a replica that is in sync with that node.
    """

    def start(*flags, kind="kvserver", of=None, **options):
        flags = (*NO_PERSISTENCE, "--enable-debug-command", "local", *flags)
        flags += ("--repl-diskless-sync-delay", 0) if kind == "redis" else ()
        flags += ("--replicaof", *of.server.address) if of else ()
        server = start_server(*flags, kind=kind, **options)
        wire = server.connect()
        wire.server = server
        if of:
            wait_for_sync(of, wire)
        return wire

    return start


@pytest.fixture(
    params=[("kvserver", "kvserver"), ("redis", "kvserver"), ("kvserver", "redis")],
    ids="-to-".join,
)
def kinds(request):
    """The kinds of a primary and of its replica."""
    return request.param


@pytest.fixture
def frozen():
    """`with frozen(node):` stops its process."""

    @contextmanager
    def freeze(node):
        node.server.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            node.server.process.send_signal(signal.SIGCONT)

    return freeze
