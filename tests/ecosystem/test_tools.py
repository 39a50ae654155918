"""redis-cli, redis-benchmark, the Prometheus exporter and a desktop browser."""

import csv
import fcntl
import os
import pty
import re
import select
import shlex
import struct
import subprocess
import termios
from contextlib import suppress
from http.client import HTTPConnection

import pytest

from support.oracle import Oracle, shape, unordered
from support.programs import require
from support.servers import NO_PERSISTENCE, free_port, wait_until
from support.wire import encode

pytestmark = pytest.mark.ecosystem

ONE_OF_EACH_TYPE = """
    SET text 0123456789 EX 1000
    RPUSH list a b c
    SADD set a b
    HSET hash field value
    ZADD scores 1 a 2.5 b
    XADD stream 1-1 field value
    XGROUP CREATE stream group 0
    XREADGROUP GROUP group reader STREAMS stream >
"""
KEYS = ["hash", "list", "scores", "set", "stream", "text"]


@pytest.fixture
def wire(server):
    wire = server.connect()
    wire.pipeline(shlex.split(line) for line in ONE_OF_EACH_TYPE.strip().splitlines())
    return wire


@pytest.fixture
def cli(server):
    return [require("redis-cli"), "-h", "127.0.0.1", "-p", server.port]


@pytest.fixture
def terminal(spawn, monkeypatch):
    """`terminal(*command)` returns `exchange(keys, expected)`, which types and awaits output."""
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 40, 200, 0, 0))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("REDISCLI_HISTFILE", os.devnull)

    def exchange(keys, expected):
        os.write(ours, keys.encode())
        shown = ""
        while not re.search(expected, shown, re.DOTALL):
            assert select.select([ours], [], [], 30)[0], f"no {expected!r} in {shown!r}"
            shown += os.read(ours, 65536).decode()

    def start(*command):
        spawn(*command, stdin=theirs, stdout=theirs, stderr=theirs)
        return exchange

    yield start
    os.close(ours)
    os.close(theirs)


def test_cli_interactively(wire, cli, terminal):
    exchange = terminal(*cli)
    exchange("", "> ")
    exchange("lrange ", "key start stop")  # the hint, made from COMMAND DOCS
    exchange("list 0 -1\r", r'3\) "c".*> ')
    exchange("help get\r", "summary.*group.*string.*> ")
    exchange("select 2\r", r"OK.*\[2\]> ")
    exchange("multi\r", r"OK.*\(TX\)> ")
    exchange("incr count\r", "QUEUED.*> ")
    exchange("exec\r", r"1\) \(integer\) 1")


def test_cli_stat(wire, cli, terminal):
    exchange = terminal(*cli, "--stat", "-i", 0.05)
    exchange("", r"keys +mem +clients.*\n6 +[\d.]+[BKM] +2 +0 +\d+ \(\+1\)")


def test_cli_scan(wire, cli, run):
    assert sorted(run(*cli, "--scan").split()) == KEYS
    assert sorted(run(*cli, "--scan", "--pattern", "s*").split()) == ["scores", "set", "stream"]


def test_cli_bigkeys_and_memkeys(wire, cli, run):
    assert re.search(r"Biggest +list found \S+list\S+ has 3 items", run(*cli, "--bigkeys"))
    size = wire("MEMORY", "USAGE", "hash")
    assert re.search(rf"Biggest +hash found \S+hash\S+ has {size} bytes", run(*cli, "--memkeys"))


def test_cli_hotkeys(wire, cli, run):
    wire("CONFIG", "SET", "maxmemory-policy", "allkeys-lfu")
    wire.pipeline([["LLEN", "list"]] * 2000)
    assert re.findall(r'keyname: "(\w+)"', run(*cli, "--hotkeys"))[0] == "list"


def test_cli_pipe(server, cli, run):
    requests = b"".join(encode("SET", number, "value") for number in range(10_000)).decode()
    assert "errors: 0, replies: 10001" in run(*cli, "--pipe", input=requests + "INCR inline\r\n")
    assert server.connect()("DBSIZE") == 10_001


def test_cli_eval(wire, cli, run, tmp_path):
    script = tmp_path / "append.lua"
    script.write_text("return redis.call('APPEND', KEYS[1], ARGV[1])\n")
    assert run(*cli, "--eval", script, "text", ",", "ab") == "12\n"


def test_every_default_benchmark(server, run):
    address = ["-h", "127.0.0.1", "-p", server.port]
    output = run(require("redis-benchmark"), *address, "-n", 700, "-c", 10, "--csv")
    rates = {row["test"]: float(row["rps"]) for row in csv.DictReader(output.splitlines())}
    assert len(rates) >= 20
    assert min(rates.values()) > 0
    assert server.connect().info("stats")["total_error_replies"] == "0"


def test_prometheus_exporter(server, wire, spawn):
    port = free_port()
    exporter = spawn(
        require("prometheus-redis-exporter"),
        f"-redis.addr={server.url}",
        f"-web.listen-address=127.0.0.1:{port}",
        "-check-keys=*",
        "-check-streams=stream",
        "-count-keys=s*",
        "-export-client-list",
        "-include-config-metrics",
        stderr=subprocess.PIPE,
        text=True,
    )

    def scrape():
        connection = HTTPConnection("127.0.0.1", port, timeout=30)
        with suppress(ConnectionRefusedError):
            connection.request("GET", "/metrics", headers={"Connection": "close"})
            return connection.getresponse().read().decode()
        return None

    lines = wait_until(scrape).splitlines()
    metrics = dict(line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
    expected = {
        "redis_up": "1",
        'redis_exporter_last_scrape_error{err=""}': "0",
        'redis_db_keys{db="db0"}': "6",
        'redis_commands_total{cmd="rpush"}': "1",
        'redis_key_size{db="db0",key="list"}': "3",
        'redis_keys_count{db="db0",key="s*"}': "3",
        'redis_stream_group_messages_pending{db="db0",group="group",stream="stream"}': "1",
    }
    assert {name: metrics.get(name) for name in expected} == expected
    assert float(metrics["redis_memory_used_bytes"]) > 0
    exporter.terminate()
    assert "level=error" not in exporter.stderr.read()


def test_what_another_redis_desktop_manager_sends(server, start_server):
    both = Oracle(server.connect(), start_server(*NO_PERSISTENCE, kind="redis").connect())
    both.run(ONE_OF_EACH_TYPE)
    both.run("""
        client setname local@6379
        ping
        config get databases
        select 0
        scan 0 MATCH tex* COUNT 500
        get text
        hlen hash
        hscan hash 0 MATCH * COUNT 200
        llen list
        lrange list 0 199
        scard set
        zcard scores
        zrevrange scores 0 199 WITHSCORES
        xlen stream
        xrevrange stream + - COUNT 200
        xinfo GROUPS stream
        xinfo CONSUMERS stream group
        config get slowlog-log-slower-than
        config get slowlog-max-len
    """)
    both("sscan", "set", 0, "MATCH", "*", "COUNT", 200, view=lambda page: unordered(page.value[1]))
    both("zscan", "scores", 0, "MATCH", "*b*", "COUNT", 200)
    for key in KEYS:
        both.run(f"type {key}\nexists {key}")
        for request in [["ttl", key], ["pttl", key], ["dump", key], ["memory", "usage", key]]:
            both(*request, view=shape)
    assert both.ours("HTTL", "hash", "FIELDS", 1, "field") == [-1]
    assert isinstance(both.ours("SLOWLOG", "GET", 20000), list)
    status = both.ours.info()
    assert status["db0"].startswith("keys=6,expires=1,")
    assert status.keys() >= {
        *["redis_version", "os", "process_id", "used_memory", "used_memory_peak"],
        *["used_memory_lua", "connected_clients", "total_connections_received"],
        "total_commands_processed",
    }
