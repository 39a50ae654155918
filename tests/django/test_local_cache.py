"""The local cache never serves a value that an acknowledged write has replaced.

`KV_COHERENCE_PAIRS=1000000 pytest --timeout=0 -k no_process_reads` runs the proof at full length.
"""

import multiprocessing
import os
import threading
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.cache import caches

from django_kv.exceptions import Unavailable
from django_kv.transport import local
from django_kv.transport.local import MISS, LocalCache
from support.backends import Backend
from support.servers import wait_until

PAIRS = int(os.environ.get("KV_COHERENCE_PAIRS", 2000))
fork = multiprocessing.get_context("fork")


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    with Backend("kvserver", tmp_path_factory.mktemp("local")) as backend:
        yield backend


@pytest.fixture
def other(shared):
    """Another client of the server."""
    wire = shared.servers[0].connect()
    wire("FLUSHALL")
    return wire


@pytest.fixture
def cache(shared, other, use_cache):
    use_cache(shared.location)
    return caches["default"]


def warm(cache, key):
    """Read until the answer comes from this process."""
    name, deadline = cache.make_key(key), time.monotonic() + 30
    while cache.client.local.get(name) is MISS:
        assert time.monotonic() < deadline
        cache.get(key)
    for _ in range(local.MIN_USEFUL_HITS):
        cache.get(key)


def reads_served(wire):
    stats = wire.info("stats")
    return int(stats["keyspace_hits"]) + int(stats["keyspace_misses"])


def count_stale_reads(cache, pairs):
    """Two readers each hold a local copy, ask a writer to replace it, and read on its word."""

    def write(pipe, key):
        while number := pipe.recv():
            if number % 3 == 0:
                cache.set(key, number, None)
            elif number % 3 == 1:
                cache.incr(key, create=True, timeout=None)
            else:
                cache.pipeline(atomic=True).command("INCR", cache.make_key(key)).execute()
            pipe.send(None)

    def read(pipe, key):
        stale = 0
        try:
            for number in range(1, pairs // 2 + 1):
                warm(cache, key)
                pipe.send(number)
                pipe.recv()
                stale += cache.get(key) != number
        finally:
            pipe.send(0)
        counts.put(stale)

    counts, processes = fork.SimpleQueue(), []
    for key in "ab":
        for target, pipe in zip([write, read], fork.Pipe(), strict=True):
            processes.append(fork.Process(target=target, args=[pipe, key]))
            processes[-1].start()
    for process in processes:
        process.join()
    assert [process.exitcode for process in processes] == [0] * 4
    return counts.get() + counts.get()


def test_no_process_reads_a_replaced_value(cache):
    assert count_stale_reads(cache, PAIRS) == 0


def test_without_the_poll_they_do(cache, monkeypatch):
    poll = LocalCache._has_news
    monkeypatch.setattr(LocalCache, "_has_news", lambda self: self._settled < 0 and poll(self))
    monkeypatch.setattr(local, "MAX_AGE", 60)
    assert count_stale_reads(cache, 2) == 2


async def test_hot_reads_do_not_reach_the_server(cache, other):
    cache.set("k", [1])
    warm(cache, "k")
    warm(cache, "missing")
    before = reads_served(other)
    assert cache.get("k") == await cache.aget("k") == [1]
    assert cache.get_many(["k", "missing"]) == await cache.aget_many(["k"]) == {"k": [1]}
    assert (cache.has_key("k"), await cache.ahas_key("missing")) == (True, False)
    assert cache.client.read(":1:k") == await cache.client.aread(":1:k")
    assert reads_served(other) == before
    assert cache.get("k") is not cache.get("k")


def test_has_key_neither_fetches_nor_truncates_a_large_value(cache, other):
    cache.set("large", value := bytes(1_000_000))
    before = int(other.info("stats")["total_net_output_bytes"])
    assert all(cache.has_key("large") for _ in range(200))
    assert int(other.info("stats")["total_net_output_bytes"]) - before < 100_000
    warm(cache, "large")
    assert cache.get("large") == value


async def test_async_reads_alone_fill_it(cache):
    await cache.aset("k", 1)
    while cache.client.local.get(":1:k") is MISS:
        assert await cache.aget("k") == 1


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (["DEL", ":1:k"], None),
        (["FLUSHALL"], None),
        (["FLUSHDB", "ASYNC"], None),
        (["SWAPDB", 0, 1], None),
        (["RENAME", ":1:k", "elsewhere"], None),
        (["PEXPIREAT", ":1:k", 1], None),
        (["EVAL", "redis.call('SET', ':1:k', 2)", 0], 2),
        (["APPEND", ":1:k", 0], 10),
    ],
)
def test_another_clients_change_shows_at_once(cache, other, command, expected):
    cache.set("k", 1)
    warm(cache, "k")
    other(*command)
    assert cache.get("k") == expected


def test_a_missing_key_appears_at_once(cache, other):
    warm(cache, "k")
    other("SET", ":1:k", 1)
    assert cache.get_many(["k"]) == {"k": 1}


def test_a_copy_ends_with_its_key_even_if_the_server_has_not_noticed(cache, other):
    cache.set("k", 1)
    warm(cache, "k")
    other("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    other("PEXPIRE", ":1:k", 700)
    expired = time.monotonic() + 0.702
    warm(cache, "k")
    time.sleep(max(0, expired - time.monotonic()))
    assert cache.get("k") is None
    other("DEBUG", "SET-ACTIVE-EXPIRE", 1)


def test_an_evicted_key_is_gone_at_once(cache, other):
    cache.set("k", bytes(100_000))
    warm(cache, "k")
    other("CONFIG", "SET", "maxmemory-policy", "allkeys-lru", "maxmemory", 1)
    other("SET", "trigger", 1)
    other("CONFIG", "SET", "maxmemory", 0)
    assert cache.get("k") is None


def test_notices_held_behind_a_full_socket_buffer(cache, other, monkeypatch):
    monkeypatch.setattr(local, "MAX_AGE", 600)
    keys = [f"{number:0200}" for number in range(1500)]
    cache.set_many(dict.fromkeys(keys, 1))
    for key in keys:
        warm(cache, key)
    for key in keys:
        other("SET", cache.make_key(key), 2)
    assert [cache.get(key) for key in reversed(keys)] == [2] * len(keys)


def test_a_dropped_tracking_connection(cache, other):
    cache.set("k", 1)
    warm(cache, "k")
    other.pipeline([("CLIENT", "KILL", "TYPE", "normal"), ("SET", ":1:k", 2)])
    assert cache.get("k") == 2
    warm(cache, "k")


def test_a_killed_server(tmp_path, use_cache):
    with Backend("kvserver", tmp_path) as backend:
        use_cache(backend.location)
        cache = caches["default"]
        cache.set("k", 1)
        warm(cache, "k")
        backend.servers[0].kill()
        with pytest.raises(Unavailable):
            cache.get("k")
        backend.servers[0].start()
        assert cache.get("k") is None


def test_a_child_neither_trusts_the_parents_copies_nor_takes_its_notices(cache):
    def child():
        cache.set("k", 2)
        assert [cache.get("k") for _ in range(10)] == [2] * 10

    cache.set("k", 1)
    warm(cache, "k")
    process = fork.Process(target=child)
    process.start()
    process.join()
    assert (process.exitcode, cache.get("k")) == (0, 2)


def test_threads_never_read_behind_an_acknowledged_write(cache):
    acknowledged, done = [0], threading.Event()

    def read():
        while not done.is_set():
            assert acknowledged[0] <= cache.get("k", 0)

    with ThreadPoolExecutor(3) as pool:
        readers = [pool.submit(read) for _ in range(3)]
        try:
            for number in range(1, 100):
                warm(cache, "k")
                cache.set("k", number)
                acknowledged[0] = number
        finally:
            done.set()
        for reader in readers:
            reader.result()


def test_a_large_hot_set_comes_to_be_served_locally(cache):
    cache.set_many(data := dict.fromkeys(range(2000), 1))
    names = [cache.make_key(key) for key in data]

    def all_local():
        assert cache.get_many(data) == data
        return len(cache.client.local.get_many(names)) == len(data)

    wait_until(all_local)


def test_memory_is_bounded(shared, other, use_cache):
    use_cache(shared.location, OPTIONS={"LOCAL_CACHE_SIZE": 200_000})
    cache = caches["default"]
    cache.set_many(dict.fromkeys(range(200), bytes(10_000)))
    warm(cache, 0)
    tracemalloc.start()
    for key in range(200):
        warm(cache, key)
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 400_000


def test_elsewhere_it_is_off_unless_asked_for(start_server, use_cache, tmp_path_factory):
    path = tmp_path_factory.mktemp("s") / "s"
    server = start_server("--unixsocket", path, kind="redis")
    wire = server.connect()
    for location in server.url, f"unix://{path}":
        use_cache(location)
        before = reads_served(wire)
        assert [caches["default"].get("k") for _ in range(50)] == [None] * 50
        assert reads_served(wire) >= before + 50

    use_cache(server.url, OPTIONS={"LOCAL_CACHE": True})
    cache = caches["default"]
    for number in range(100):
        warm(cache, "k")
        cache.set("k", number)
        assert cache.get("k") == number
    warm(cache, "k")
    before = reads_served(wire)
    assert cache.client.read(":1:k") == b"99"
    assert reads_served(wire) > before, "a session is never read from a copy that may lag"
    wire("SET", ":1:k", -1)
    wait_until(lambda: cache.get("k") == -1)
