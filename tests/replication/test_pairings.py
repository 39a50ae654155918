"""kvserver and Redis follow each other, through cuts, chains and changes of role."""

import random
import subprocess

import pytest

from support.links import Relay, is_linked, syncs, wait_for_sync
from support.oracle import too_new_for_7_0
from support.programs import require
from support.servers import wait_until
from support.stored import LIBRARY, check_with_redis
from support.workload import WORDS, commands, data_set


def work(primary, seed, count, *others):
    """Run a random workload that every one of these servers understands."""
    workload = commands(seed, count)
    if any(each.info("server")["redis_version"] < "7.4" for each in (primary, *others)):
        workload = [command for command in workload if not too_new_for_7_0(*command)]
    primary.pipeline(workload)
    primary.has_worked = True


def without_group_counters(data):
    """Redis does not send these to its replicas in full, so even its own differ."""
    for kind, _, value in data.values():
        for group in value[b"groups"] if kind == "stream" else []:
            del group[b"entries-read"], group[b"lag"], group[b"consumers"]
            group[b"pending"] = [(id_, owner) for id_, owner, _ in group[b"pending"]]
    return data


def assert_same_data(primary, *replicas):
    wait_for_sync(primary, *replicas)
    redis_led = any(
        n.server.kind == "redis" and hasattr(n, "has_worked") for n in (primary, *replicas)
    )
    view = without_group_counters if redis_led else dict
    expected = view(data_set(primary))
    assert expected
    for replica in replicas:
        assert view(data_set(replica)) == expected
        assert replica.info("stats")["unexpected_error_replies"] == "0"


def test_cut_links_end_with_the_same_data(kinds, start_node):
    primary, replica = (start_node(kind=kind) for kind in kinds)
    dice = random.Random(0)
    primary("FUNCTION", "LOAD", LIBRARY)
    work(primary, 0, 1000, replica)
    with Relay(primary.server.address) as relay:
        replica("REPLICAOF", *relay.address)
        work(primary, 1, 300, replica)
        assert_same_data(primary, replica)
        assert b"kept" in replica("FUNCTION", "LIST")[0]

        for cut in range(1, 4):
            wait_until(lambda: primary("WAIT", 1, 100))
            relay.cut(after=dice.randint(1, 2000))  # in the middle of some command
            work(primary, 1 + cut, 600, replica)
            wait_until(lambda cut=cut: relay.cuts == cut)
            relay.restore()
            assert_same_data(primary, replica)
        assert syncs(primary) == (1, 3)

        relay.cut()
        wait_until(lambda: not is_linked(replica))
        primary.pipeline([("SET", "filler", "x" * 100_000)] * 30)
        work(primary, 9, 300, replica)
        wait_until(lambda: int(primary.info()["repl_backlog_histlen"]) < 2_000_000)
        relay.restore()
        assert_same_data(primary, replica)
        assert syncs(primary) == (2, 3)


def test_keys_and_fields_that_expire_in_mid_workload_leave_the_same_data(start_node):
    primary = start_node()
    replica = start_node(of=primary)
    primary("DEBUG", "SET-ACTIVE-EXPIRE", 0)  # so that it is commands that find them expired
    dice = random.Random(0)
    for seed in range(20):
        workload = []
        for command in commands(seed, 100):
            key, hash_ = dice.choice(WORDS["key"]), dice.choice(WORDS["hash"])
            fields = dice.sample(WORDS["member"], 5)
            workload.append(command)
            workload += dice.choice([
                *[[]] * 8,
                [("PEXPIRE", key, 1)],
                [("HSET", hash_, *fields[:4]), ("HPEXPIRE", hash_, 1, "FIELDS", 4, *fields[1:])],
                [("DEBUG", "SLEEP", 0.001)],
            ])  # fmt: skip
        primary.pipeline(workload)
        wait_for_sync(primary, replica)
        assert replica("DEBUG", "DIGEST") == primary("DEBUG", "DIGEST")


def test_a_transaction_that_is_cut_runs_once_and_whole(start_node):
    primary, replica = start_node(), start_node()
    with Relay(primary.server.address) as relay:
        replica("REPLICAOF", *relay.address)
        wait_for_sync(primary, replica)
        relay.cut(after=1000)
        primary.pipeline([["MULTI"], ["SELECT", 1], *[["INCR", "n"]] * 100, ["EXEC"]])
        wait_until(lambda: not is_linked(replica))
        assert data_set(replica) == {}
        relay.restore()
        assert_same_data(primary, replica)
    assert syncs(primary) == (1, 1)


@pytest.mark.parametrize("chain", ["redis kvserver redis", "kvserver kvserver kvserver"])
def test_a_chain_shares_one_stream(chain, start_node):
    first, second, third = chain.split()
    top = start_node(kind=first)
    middle = start_node(kind=second, of=top)
    # The stream will not say again which database it is in.
    top.pipeline([("SELECT", 1), ("SET", "before", 1)])
    wait_for_sync(top, middle)
    bottom = start_node(kind=third, of=middle)
    top("SET", "after", 1)
    work(top, 3, 600, bottom)
    assert middle("CLIENT", "KILL", "TYPE", "master") == 1
    work(top, 4, 300, bottom)
    assert_same_data(top, middle, bottom)
    assert (syncs(top), syncs(middle)) == ((1, 1), (1, 0))

    middle("REPLICAOF", "NO", "ONE")
    work(middle, 5, 300, bottom)
    assert_same_data(middle, bottom)
    assert syncs(middle) == (1, 1)


def test_a_promotion_needs_no_full_sync(kinds, start_node):
    old = start_node("--repl-ping-replica-period", 3600, kind=kinds[0])
    new, sibling = start_node(kind=kinds[1], of=old), start_node(of=old)
    work(old, 6, 500, new)
    wait_for_sync(old, new, sibling)
    new("REPLICAOF", "NO", "ONE")
    work(new, 7, 300, old)
    for node in (sibling, old):
        node("REPLICAOF", *new.server.address)
    assert_same_data(new, old, sibling)
    assert syncs(new) == (0, 2)


def test_a_primary_that_went_on_alone_is_overwritten(start_node):
    old = start_node()
    new = start_node(of=old)
    new("REPLICAOF", "NO", "ONE")
    old("SET", "lost", 1)
    new("SET", "kept", "x" * 100)
    old("REPLICAOF", *new.server.address)
    assert_same_data(new, old)
    assert syncs(new) == (1, 0)


@pytest.mark.parametrize("order", [1, -1], ids=["before", "after"])
def test_writes_in_the_transaction_that_demotes_are_overwritten(order, start_node):
    old = start_node("--repl-ping-replica-period", 3600)
    new = start_node(of=old)
    new.pipeline([("REPLICAOF", "NO", "ONE"), ("SET", "kept", 1)])
    queued = [["SET", "lost", 1], ["REPLICAOF", *new.server.address]][::order]
    old.pipeline([["MULTI"], *queued, ["EXEC"]])
    assert_same_data(new, old)


def test_a_failover_waits_for_the_end_of_a_slow_script(start_node):
    old = start_node("--busy-reply-threshold", 1)
    new = start_node(of=old)
    # It outlasts the second between two acknowledgements.
    script = """
        redis.call('INCR', 'n')
        local start = os.clock()
        while os.clock() - start < 1.2 do end
        redis.call('INCR', 'n')
    """
    new("CLIENT", "PAUSE", 60_000, "WRITE")
    old.pipeline([["MULTI"], ["FAILOVER"], ["EVAL", script, 0], ["EXEC"]])
    assert old.info("replication")["master_failover_state"] == "waiting-for-sync"
    new("CLIENT", "UNPAUSE")
    assert_same_data(new, old)
    assert (new("GET", "n"), syncs(new)) == (b"2", (0, 1))


def test_failover_trades_places_and_loses_nothing(kinds, start_node):
    old = start_node(kind=kinds[0])
    new = start_node(kind=kinds[1], of=old)
    work(old, 8, 300, new)
    wait_until(lambda: old("WAIT", 1, 100))
    replies = old.pipeline([("SET", "last", 1), ("FAILOVER",), ("SET", "late", 1)])
    assert replies == [b"OK", b"OK", "READONLY You can't write against a read only replica."]
    assert_same_data(new, old)
    assert syncs(new) == (0, 1)
    assert old.info("replication")["master_failover_state"] == "no-failover"


def test_redis_sends_its_snapshot_from_disk_too(start_node):
    primary = start_node("--repl-diskless-sync", "no", kind="redis")
    work(primary, 10, 300)
    assert_same_data(primary, start_node(of=primary))


def test_replicas_share_a_snapshot_and_get_the_writes_since(start_node):
    primary, first, second = (
        start_node("--rdb-key-save-delay", 1_000_000),
        start_node(),
        start_node(),
    )
    primary("MSET", "a", 1, "b", 2)
    for count, replica in enumerate([first, second], start=1):
        replica("REPLICAOF", *primary.server.address)
        wait_until(lambda count=count: syncs(primary)[0] == count)
        primary("INCR", "a")
    assert_same_data(primary, first, second)


@pytest.mark.parametrize(("option", "keys"), [("--rdb", 3000), ("--functions-rdb", 0)])
def test_redis_cli_fetches_a_snapshot(option, keys, start_node, tmp_path):
    primary = start_node()
    primary("FUNCTION", "LOAD", LIBRARY)
    primary.pipeline(("SET", number, random.randbytes(1000)) for number in range(3000))
    (tmp_path / "copy").mkdir()
    path = tmp_path / "copy" / "dump.rdb"
    command = [require("redis-cli"), "-p", str(primary.server.port), option, path]
    subprocess.run(command, check=True, timeout=60, capture_output=True)
    check_with_redis("redis-check-rdb", path)
    copy = start_node(kind="redis", directory=path.parent)
    assert (copy("DBSIZE"), copy("FCALL", "answer", 0)) == (keys, 42)
    wait_until(lambda: primary.info("replication")["connected_slaves"] == "0")
    assert not list(primary.server.directory.glob("*.rdb"))
