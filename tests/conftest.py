import pytest

from support.servers import NO_PERSISTENCE, Server


@pytest.fixture
def start_server(tmp_path):
    """`start_server(*flags, kind=, directory=)` starts a server that ends with the test."""
    servers = []

    def start(*flags, kind="kvserver", directory=None, wait=True, **options):
        server = Server(kind, directory or tmp_path / f"{kind}{len(servers)}", *flags, **options)
        servers.append(server)
        return server.start() if wait else server.spawn()

    yield start
    for server in servers:
        server.kill()


def shared_server(kind, tmp_path_factory):
    flags = (*NO_PERSISTENCE, "--enable-debug-command", "local")
    return Server(kind, tmp_path_factory.mktemp(kind), *flags)


@pytest.fixture(scope="session")
def shared_kvserver(tmp_path_factory):
    with shared_server("kvserver", tmp_path_factory) as server:
        yield server


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with shared_server("redis", tmp_path_factory) as server:
        yield server


@pytest.fixture
def connect(shared_kvserver):
    """`connect(protocol)` opens a connection to the shared kvserver, emptied for this test."""
    wires = []

    def open_wire(protocol=2):
        wires.append(shared_kvserver.connect(protocol))
        return wires[-1]

    open_wire()("FLUSHALL")
    yield open_wire
    for wire in wires:
        wire.close()


@pytest.fixture
def kv(connect):
    """A RESP2 connection to the shared kvserver. Tests that change settings start their own."""
    return connect()
