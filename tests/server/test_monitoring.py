"""INFO, MEMORY, SLOWLOG, LATENCY, MONITOR, COMMAND and DEBUG."""

import re
import subprocess

import psutil
import pytest
import redis

from support.oracle import shape
from support.programs import require
from support.servers import NO_PERSISTENCE, wait_until


@pytest.fixture
def server(start_server):
    return start_server(*NO_PERSISTENCE, "--enable-debug-command", "yes")


def test_replies_are_those_of_redis(both):
    both.run("""
        INFO nosuch
        INFO cluster
        SLOWLOG GET -2
        SLOWLOG GET 0
        SLOWLOG GET 1 2
        LATENCY HISTORY nosuch
        LATENCY GRAPH nosuch
        LATENCY RESET nosuch
        LATENCY HISTOGRAM nosuch
        MEMORY USAGE nosuch
        MEMORY USAGE k SAMPLES -1
        MEMORY PURGE
        COMMAND INFO get mset lmpop xread object|encoding nosuch
        COMMAND DOCS nosuch
        COMMAND LIST FILTERBY PATTERN slowlog*
        COMMAND LIST FILTERBY ACLCAT hyperloglog
        COMMAND LIST FILTERBY nosuch x
        COMMAND GETKEYS MSET a 1 b 2
        COMMAND GETKEYS EVAL x 0
        COMMAND GETKEYS GET a b
        COMMAND GETKEYS PING x
        COMMAND GETKEYS SPUBLISH c x
        COMMAND GETKEYS NOSUCH x
        COMMAND GETKEYS ZUNIONSTORE a 9 b
        COMMAND GETKEYSANDFLAGS LMOVE a b LEFT LEFT
        CLUSTER INFO
        CLUSTER KEYSLOT
        READONLY
        ASKING
        MODULE LIST
        MODULE LOAD x
        DEBUG NOSUCH
        DEBUG OBJECT nosuch
        DEBUG PROTOCOL map
        DEBUG POPULATE 3 key 9
        MGET key:0 key:2
        MULTI
        MONITOR
        EXEC
    """)
    both("LOLWUT", view=shape)


def test_info_counts_what_happened(server):
    wire = server.connect()
    wire("CONFIG", "RESETSTAT")
    requests = ["SET a 1 EX 100", "SET b 1", "GET a", "GET c", "GET", "LPOP a"]
    wire.pipeline(each.split() for each in requests)
    server.connect()("SUBSCRIBE", "news")
    with redis.Redis(port=server.port, host="127.0.0.1") as client:
        info = client.info("everything")
    assert (info["keyspace_hits"], info["keyspace_misses"]) == (1, 1)
    assert (info["pubsub_clients"], info["pubsub_channels"]) == (1, 1)
    assert info["cmdstat_get"].items() >= {"calls": 2, "rejected_calls": 1}.items()
    assert info["cmdstat_lpop"]["failed_calls"] == info["errorstat_WRONGTYPE"]["count"] == 1
    assert list(info["latency_percentiles_usec_get"]) == ["p50", "p99", "p99.9"]
    assert info["db0"].items() >= {"keys": 2, "expires": 1}.items()
    assert 0 < info["db0"]["avg_ttl"] <= 100_000
    assert (info["process_id"], info["tcp_port"]) == (server.process.pid, server.port)
    assert "cmdstat_get" not in wire.info()
    wait_until(lambda: wire.info("stats")["instantaneous_ops_per_sec"] != "0")


def test_memory_figures_follow_the_process(server):
    wire = server.connect(3)
    before = int(wire.info("memory")["used_memory"])
    wire("SET", "k", b"x" * 20_000_000)
    info, stats = wire.info("memory"), wire("MEMORY", "STATS")
    assert 20_000_000 < wire("MEMORY", "USAGE", "k") == int(info["used_memory"]) - before
    resident = psutil.Process(server.process.pid).memory_info().rss
    assert int(info["used_memory_rss"]) == pytest.approx(resident, rel=0.1)
    assert (stats[b"keys.count"], stats[b"total.allocated"]) == (1, int(info["used_memory"]))
    wire("CONFIG", "SET", "maxmemory", "1mb")
    assert b"over maxmemory" in wire("MEMORY", "DOCTOR")
    wait_until(lambda: wire.info("stats")["current_eviction_exceeded_time"] != "0")
    wire("DEL", "k")
    after = wire.info("memory")
    assert (after["used_memory"], after["used_memory_peak"]) == (str(before), info["used_memory"])


def test_a_slow_command_is_logged_timed_and_charted(server):
    wire = server.connect(3)
    wire("CONFIG", "SET", "latency-monitor-threshold", 20, "slowlog-log-slower-than", 20_000)
    wire("CLIENT", "SETNAME", "sleeper")
    wire.pipeline([("DEBUG", "SLEEP", 0)] * 3 + [("DEBUG", "SLEEP", 0.03)])
    entry = next(each for each in wire("SLOWLOG", "GET") if each[3][-1] == b"0.03")
    assert entry[2] >= 30_000
    assert entry[5] == b"sleeper"
    assert max(took for _, took in wire("LATENCY", "HISTORY", "command")) >= 30
    assert b"#" in wire("LATENCY", "GRAPH", "command")
    assert b"SLOWLOG GET" in wire("LATENCY", "DOCTOR")
    counts = wire("LATENCY", "HISTOGRAM", "debug")[b"debug"][b"histogram_usec"]
    assert max(counts) >= 30_000
    assert counts[max(counts)] == 4
    percentiles = wire.info("latencystats")["latency_percentiles_usec_debug"]
    assert float(percentiles.rpartition("=")[2]) >= 30_000
    wire("CONFIG", "SET", "latency-monitor-threshold", 0, "slowlog-log-slower-than", -1)
    assert wire.pipeline([("LATENCY", "RESET", "command"), ("SLOWLOG", "RESET")]) == [1, b"OK"]
    assert wire("SLOWLOG", "LEN") == 0


def test_monitor_shows_a_script_before_its_commands(connect, kv):
    monitor = connect()
    monitor("MONITOR")
    kv("CONFIG", "GET", "hz")
    kv("EVAL", "redis.call('SET', 'k', ARGV[1])", 0, b'"\r\n\xff')
    assert re.match(rb'\d+\.\d{6} \[0 127.0.0.1:\d+\] "EVAL" ', monitor.read())
    assert monitor.read().endswith(rb'[0 lua] "SET" "k" "\"\r\n\xff"')


def test_debug_object(kv):
    kv("SET", "k", "abc")
    assert b" encoding:embstr serializedlength:4 " in kv("DEBUG", "OBJECT", "k")


@pytest.mark.parametrize(
    ("name", "usage"),
    [
        ("zadd", "key [NX|XX] [GT|LT] [CH] [INCR] score member [score member ...]"),
        ("linsert", "key BEFORE|AFTER pivot element"),
        ("getex", "key [EX seconds|PX milliseconds|EXAT unix-time-seconds|PXAT"),
        ("sort_ro", "[LIMIT offset count] [GET pattern [GET pattern ...]] [ASC|DESC]"),
    ],
)
def test_redis_cli_rebuilds_the_syntax_from_the_docs(shared_kvserver, name, usage):
    command = [require("redis-cli"), "-p", str(shared_kvserver.port)]
    output = subprocess.check_output(command, input=f"help {name}\n", text=True)
    assert usage in output
    assert "(null)" not in output
