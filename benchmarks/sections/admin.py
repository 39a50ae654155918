"""The admin's pages on a million keys, over HTTP from gunicorn."""

import html
import re
import statistics
import time
from collections.abc import Iterator

from benchmarks.harness import Bench, print_table
from support.servers import NO_PERSISTENCE, free_port
from support.shop import MANAGE, Shop, Visitor

KEYS = 1_000_000
SERVERS = ("kvserver", "redis")
SETTINGS = """
from shop.settings import *

DEBUG = False
ALLOWED_HOSTS = ["127.0.0.1"]
CACHES = {{alias: CACHES["default"] | {{"LOCATION": url}} for alias, url in {urls!r}.items()}}
"""
# Each row's page, some text that must be on it, and whether to follow its walk to the end.
ROWS = {
    "key list": ("?", "key:", False),
    "key list, one namespace": ("?ns=key:", "key:", False),
    "namespaces beside it": ("namespaces/?", "key:", False),
    "search for one key, first page": ("?q=needle", "data-next", False),
    "search for one key, to the end": ("?q=needle", "1 key.", True),
    "overview": ("overview/?", "with a TTL", False),
    "memory report, first page": ("memory/?", "key:", False),
}


def run(bench: Bench) -> None:
    print_table(f"The admin on {KEYS:,} keys (ms)", ["", *SERVERS], _rows(bench))


def _rows(bench: Bench) -> Iterator[list[str]]:
    rows = {name: row for name, row in ROWS.items() if bench.wants(name)}
    if not rows:
        return
    flags = (*NO_PERSISTENCE, "--enable-debug-command", "local")
    servers = {kind: bench.start_server(kind, *flags) for kind in SERVERS}
    for server in servers.values():
        wire = server.connect()
        wire("SET", "needle", 1)
        wire("DEBUG", "POPULATE", KEYS - 1, "key", 100)
        assert wire("DBSIZE") == KEYS
    urls = {kind: server.unix_url for kind, server in servers.items()}
    with Shop(bench.directory / "shop") as shop:
        shop.write("measured.py", SETTINGS.format(urls=urls | {"default": bench.redis.unix_url}))
        shop.environment["DJANGO_SETTINGS_MODULE"] = "measured"
        password = shop.run(MANAGE, "demo", "--no-serve").split()[-1]
        port = free_port()
        shop.spawn("-m", "gunicorn", "--log-level", "error", "-b", f"127.0.0.1:{port}", "shop.wsgi")
        visitor = Visitor(port)
        visitor.post("/login/", username="admin", password=password)
        for name, row in rows.items():
            rounds = [[_time(visitor, kind, *row) for kind in SERVERS] for _ in range(bench.rounds)]
            medians = map(statistics.median, zip(*rounds, strict=True))
            yield [name, *(f"{seconds * 1e3:,.0f}" for seconds in medians)]
    for server in servers.values():
        server.kill()


def _time(visitor: Visitor, alias: str, page: str, expected: str, to_the_end: bool) -> float:
    path = f"/admin/django_kv/key/{page}&cache={alias}"
    start = time.perf_counter()
    text = visitor.get(path).text
    while to_the_end and (token := re.search('name="walk" value="(.*?)"', text)):
        text = visitor.post(path, walk=html.unescape(token[1])).text
    elapsed = time.perf_counter() - start
    assert expected in text
    return elapsed
