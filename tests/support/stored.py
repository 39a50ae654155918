"""Data for the tests of persistence: every type, in each encoding that Redis picks for it."""

import random
import subprocess
from operator import itemgetter

from support.programs import require
from support.servers import wait_until
from support.wire import Error

FAR_FUTURE = 4102444800000
AN_HOUR = 3600 * 10**6
DEBUGGABLE = ("--enable-debug-command", "local")
# Each width that a string, a listpack or an intset can give a number, and near misses.
NUMBERS = [
    sign * 2**bits + step for bits in (0, 7, 12, 15, 23, 31) for sign in (1, -1) for step in (-1, 0)
]
NUMBERS = [*dict.fromkeys([*NUMBERS, 2**63 - 1, -(2**63)])]
NOT_NUMBERS = ["", "007", "-0", "+1", " 1", "1.0", str(2**63)]
LIBRARY = "#!lua name=kept\nredis.register_function('answer', function() return 42 end)"


def every_type(many=600, lengths=(63, 64, 125, 126, 4095, 4096, 16377, 16378, 16379, 16384)):
    """Commands for databases 0 and 1. `lengths` lie where an encoding's header changes size."""
    noise = random.Random(0).randbytes
    strings = [*NUMBERS, *NOT_NUMBERS, "ab" * 50, *map(noise, lengths)]
    scores = ["-inf", "inf", 0, -1.5, 1e300, 5e-324, 2**53, 0.1]
    yield from (("SET", f"string:{index}", each) for index, each in enumerate(strings))
    yield "SET", b"\0\xff\r\n", "binary key", "PXAT", FAR_FUTURE
    yield "SET", "", "empty key"
    yield "SET", 12, "numeric key"
    yield "SETBIT", "bitmap", 1000, 1
    yield "PFADD", "hyperloglog", *range(50)
    yield "RPUSH", "list:mixed", *strings
    yield "RPUSH", "list:long", *range(many * 5)
    yield "SADD", "set:words", "a", "b", 1
    yield "SADD", "set:mixed", *strings
    for bits in (14, 30, 62):
        yield "SADD", f"set:int{bits}", 0, 2**bits, -(2**bits)
    yield "HSET", "hash:small", *(part for number in NUMBERS for part in (number, -1))
    yield (
        "HSET",
        "hash:large",
        *(part for each in [*strings, *range(many)] for part in (each, each)),
    )
    yield "ZADD", "zset:small", *(part for score in scores for part in (score, f"m{score}"))
    yield "ZADD", "zset:large", *(part for n in range(many) for part in (scores[n % 8], n))
    yield "PEXPIREAT", "zset:large", FAR_FUTURE
    yield "GEOADD", "places", 13.36, 38.11, "Palermo"
    yield from _streams(many, strings)
    yield "SELECT", 1
    yield "SET", "elsewhere", 1
    yield "SELECT", 0


def _streams(many, strings):
    for n in range(1, many // 2):
        fields = ("name", n) if n % 3 else ("other", n, "name", strings[n % len(strings)])
        yield "XADD", "stream", f"{n}-{many - n}", *fields
    yield "XADD", "stream", f"{2**64 - 1}-{2**64 - 2}", "name", "last"
    yield "XDEL", "stream", f"1-{many - 1}", f"5-{many - 5}"
    yield "XGROUP", "CREATE", "stream", "idle", "$"
    yield "XGROUP", "CREATE", "stream", "busy", 0
    yield "XGROUP", "CREATECONSUMER", "stream", "busy", "nobody"
    yield "XREADGROUP", "GROUP", "busy", "ann", "COUNT", 3, "STREAMS", "stream", ">"
    yield "XCLAIM", "stream", "busy", "bob", 0, f"3-{many - 3}", "RETRYCOUNT", 7
    yield "XGROUP", "CREATE", "stream:empty", "group", 0, "MKSTREAM"


def field_deadlines():
    """What needs Redis 7.4."""
    for key, value in [("hash:expiring", "short"), ("hash:expiring:large", "long" * 20)]:
        yield "HSET", key, "a", value, "b", 2, "c", 3
        yield "HPEXPIREAT", key, FAR_FUTURE, "FIELDS", 1, "a"
        yield "HPEXPIREAT", key, FAR_FUTURE + 2**33, "FIELDS", 1, "c"


def run_all(wire, commands):
    assert not [reply for reply in wire.pipeline(commands) if isinstance(reply, Error)]
    return wire


def wait_for_children(wire):
    """Returns INFO's persistence section."""
    busy = ["rdb_bgsave_in_progress", "aof_rewrite_in_progress", "aof_rewrite_scheduled"]
    # One INFO for all three: between two, a rewrite can go from scheduled to in progress.
    wait_until(lambda: set(itemgetter(*busy)(wire.info("persistence"))) == {"0"})
    return wire.info("persistence")


def refusal_to_start(server):
    """The last line of a server that was spawned and must not come up."""
    assert server.process.wait(60) == 1, server.log
    return server.log.splitlines()[-1]


def check_with_redis(program, path):
    result = subprocess.run([require(program), path], capture_output=True, text=True, timeout=60)
    assert result.returncode == 0, result.stdout
