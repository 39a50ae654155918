import pytest

from support.oracle import Oracle


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def connect_both(request, shared_kvserver, shared_redis):
    """`connect_both()` opens one more `Oracle` on the shared servers, emptied for this test."""
    wires = []

    def open_oracle():
        wires.extend(server.connect(request.param) for server in (shared_kvserver, shared_redis))
        return Oracle(*wires[-2:])

    open_oracle()("FLUSHALL")
    yield open_oracle
    for wire in wires:
        wire.close()


@pytest.fixture
def both(connect_both):
    """Sends each command to kvserver and redis-server, and compares. Runs in RESP2 and RESP3."""
    return connect_both()


@pytest.fixture
def configure_both(both):
    """`configure_both(name, value)` sets a directive on both servers until the test ends."""
    originals = {}

    def configure(name, value):
        for wire in (both.ours, both.redis):
            reply = wire("CONFIG", "GET", name)
            before = reply[name.encode()] if isinstance(reply, dict) else reply[1]
            originals.setdefault((wire, name), before)
        assert both("CONFIG", "SET", name, value) == b"OK"

    yield configure
    for (wire, name), value in originals.items():
        assert wire("CONFIG", "SET", name, value) == b"OK"
