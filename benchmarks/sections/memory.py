"""What data costs beside Redis, how true the accounting is, and a mass expiry."""

import time
from collections.abc import Iterable
from itertools import islice

import psutil

from benchmarks.harness import Bench, print_table
from support.servers import NO_PERSISTENCE, Server
from support.wire import Error

MILLION = 1_000_000
VALUE = b"x" * 100


def strings(*options: object) -> Iterable[tuple]:
    return (("SET", f"key:{number}", VALUE, *options) for number in range(MILLION))


def small_hashes() -> Iterable[tuple]:
    for number in range(100_000):
        pairs = [(f"field{field}", f"value-{number}-{field}") for field in range(10)]
        yield ("HSET", f"user:{number}", *(part for pair in pairs for part in pair))


DATA_SETS = {
    "A million 100-byte strings": strings,
    "The same, with TTLs": lambda: strings("EX", 3600),
    "100,000 hashes of 10 fields": small_hashes,
    "A sorted set of a million": lambda: (
        ("ZADD", "scores", number * 7919 % MILLION, f"member:{number}") for number in range(MILLION)
    ),
    "A hash of a million": lambda: (("HSET", "h", f"field:{n}", f"v{n}") for n in range(MILLION)),
    "A set of a million": lambda: (("SADD", "s", f"member:{n}") for n in range(MILLION)),
    "A list of a million": lambda: (("RPUSH", "l", f"element:{n}") for n in range(MILLION)),
    "A stream of a million": lambda: (("XADD", "x", "*", "f", f"v{n}") for n in range(MILLION)),
}


def load(server: Server, commands: Iterable[tuple]) -> None:
    wire, commands = server.connect(), iter(commands)
    while replies := wire.pipeline(islice(commands, 1000)):
        assert not isinstance(replies[-1], Error), replies[-1]


def growth(bench: Bench, kind: str, commands: Iterable[tuple]) -> tuple[int, int]:
    """How much the process's resident memory grows, and what `used_memory` then says."""
    server = bench.start_server(kind, *NO_PERSISTENCE)
    process = psutil.Process(server.process.pid)
    before = process.memory_info().rss
    load(server, commands)
    result = process.memory_info().rss - before, int(server.connect().info()["used_memory"])
    server.kill()
    return result


def memory_rows(bench: Bench):
    for name in filter(bench.wants, DATA_SETS):
        ours, accounted = growth(bench, "kvserver", DATA_SETS[name]())
        theirs, _ = growth(bench, "redis", DATA_SETS[name]())
        sizes = [f"{size / 2**20:.0f}" for size in (ours, theirs)]
        yield [name, *sizes, f"{ours / theirs:.2f}x", f"{accounted / ours - 1:+.0%}"]


def expiry_rows(bench: Bench):
    for kind in ("kvserver", "redis") if bench.wants("expiry") else ():
        server = bench.start_server(kind, "--save", "", "--appendonly", "yes")
        wire = server.connect()
        started = time.time()
        load(server, strings())
        # Far enough off for the second pass to end first.
        deadline = 2 * time.time() - started + 2
        load(server, (("PEXPIREAT", key, int(deadline * 1000)) for _, key, _ in strings()))
        time.sleep(deadline - time.time())
        worst, remaining = 0.0, MILLION
        while remaining and time.time() < deadline + 60:
            sent = time.perf_counter()
            remaining = wire("DBSIZE")
            worst = max(worst, time.perf_counter() - sent)
            time.sleep(0.001)
        yield [kind, f"{time.time() - deadline:.1f}", f"{worst * 1000:.1f}"]
        server.kill()


def run(bench: Bench) -> None:
    print_table(
        "Growth of resident memory, in MB",
        ["Data", "kvserver", "Redis", "Ratio", "Error of `used_memory`"],
        memory_rows(bench),
    )
    print_table(
        "A million keys that expire in the same millisecond",
        ["Server", "Seconds to reclaim", "Longest wait of a client, in ms"],
        expiry_rows(bench),
    )
