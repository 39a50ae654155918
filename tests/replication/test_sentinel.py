"""An unmodified redis-sentinel fails kvserver over."""

from support.backends import SERVICE, Backend
from support.links import syncs, wait_for_sync
from support.servers import wait_until
from support.workload import commands, data_set


def test_a_replica_is_promoted_and_the_old_primary_rejoins(tmp_path):
    with Backend("sentinel", tmp_path, replicas=2, kind="kvserver") as backend:
        old, *replicas = backend.servers
        sentinels = [each.connect() for each in backend.sentinels]
        for sentinel in sentinels:
            sentinel("SENTINEL", "DEBUG", "INFO-PERIOD", 300, "PUBLISH-PERIOD", 300)
        for sentinel in sentinels:
            wait_until(lambda wire=sentinel: "slaves=2,sentinels=3" in wire.info()["master0"])
        wire = old.connect()
        wire.pipeline(commands(0, 500))
        assert wire("WAIT", 2, 0) == 2
        before = data_set(wire)
        old.kill()

        def promoted():
            ports = {int(s("SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE)[1]) for s in sentinels}
            return next((each for each in replicas if {each.port} == ports), None)

        new = wait_until(promoted, 90)
        replicas.remove(new)
        primary = new.connect()
        assert data_set(primary) == before
        primary.pipeline(commands(1, 500))

        old.start()
        for server in (*replicas, old):
            wait_until(lambda server=server: follows(server, new), 90)
            wait_for_sync(primary, replica := server.connect())
            assert data_set(replica) == data_set(primary)
        assert syncs(primary)[1] >= 1


def follows(server, primary):
    """On a connection of its own, as Sentinel closes all of them when it changes a role."""
    try:
        with server.connect() as wire:
            return wire("ROLE")[:3] == [b"slave", b"127.0.0.1", primary.port]
    except ConnectionError:
        return False
