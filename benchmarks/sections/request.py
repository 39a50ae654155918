"""A whole request under gunicorn and uvicorn: the time that each stack adds to a bare page.

Each peer runs with Django's cache sessions and django-ratelimit, over a Unix socket if it can.
The browser and the workers share one core, and the servers go where they like. Left to the
scheduler, two identical bare pages differ by as much as half of what a stack adds.
"""

import json
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from contextlib import ExitStack, closing
from http.client import HTTPConnection
from typing import Any

from django.conf import settings
from django.core.cache import caches

from benchmarks.harness import (
    Bench,
    Workload,
    installed,
    micros,
    on_one_core,
    print_table,
    repeating,
    speedup,
)
from benchmarks.peers import PEERS

BARE, OURS, OURS_ON_REDIS = "bare page", "django_kv", "django_kv on Redis"
PEER_NAMES = list(dict.fromkeys(peer.name for peer in PEERS))
# The page that each serves, and the arguments before the listening socket's number.
SERVERS = {
    "gunicorn": ("/wsgi", "benchmarks.site:wsgi --log-level error --bind fd://"),
    "uvicorn": ("/asgi", "benchmarks.site:asgi --log-level error --lifespan off --fd="),
}


def run(bench: Bench) -> None:
    print_table(
        "A request with a session, a limit, five reads and a write: µs added to a bare page",
        ["", BARE, OURS, OURS_ON_REDIS, *PEER_NAMES, "vs django-redis", "vs fastest peer"],
        (row(bench, server) for server in SERVERS if installed(server) and bench.wants(server)),
    )


def stacks(bench: Bench) -> Iterator[tuple[str, dict[str, Any]]]:
    yield BARE, {}
    yield OURS, settings.CACHES["default"]
    yield OURS_ON_REDIS, settings.CACHES["redis"]
    for number, peer in enumerate(PEERS):
        if peer.installed and installed("django_ratelimit"):
            yield peer.name, {**peer.settings(bench.redis)[-1], "KEY_PREFIX": f"site{number}"}


def row(bench: Bench, server: str) -> list[str]:
    caches["default"].get("start")  # The embedded server must not inherit one core.
    with on_one_core(), ExitStack() as cleanup:
        sites = {
            (name, number): serve(cleanup, server, cache)
            for number, (name, cache) in enumerate(stacks(bench))
        }
        # A difference between two times needs more rounds than a time does.
        times = bench.race(sites, rounds=5 * bench.rounds)
    bare = times[BARE, 0]
    added: dict[str, float] = {}
    for (name, _), seconds in times.items():
        added[name] = min(seconds - bare, added.get(name, seconds))
    fastest = min((added[name] for name in PEER_NAMES if name in added), default=None)
    return [
        server,
        micros(bare),
        *(micros(added.get(name)) for name in [OURS, OURS_ON_REDIS, *PEER_NAMES]),
        *(speedup(added[OURS], rival) for rival in [added.get("django-redis"), fastest]),
    ]


def serve(cleanup: ExitStack, server: str, cache: dict[str, Any]) -> Workload:
    """Start one worker, and return the workload that asks it for the page."""
    page, arguments = SERVERS[server]
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        process = subprocess.Popen(
            [sys.executable, "-m", server, *f"{arguments}{listener.fileno()}".split()],
            env={**os.environ, "BENCHMARK_CACHE": json.dumps(cache, default=str)},
            pass_fds=[listener.fileno()],
        )
        cleanup.callback(process.wait)
        cleanup.callback(process.terminate)
        browser = cleanup.enter_context(closing(HTTPConnection(*listener.getsockname(), 60)))
    headers: dict[str, str] = {}

    def get(path: str) -> str:
        browser.request("GET", path, headers=headers)
        response = browser.getresponse()
        response.read()
        assert response.status == 200, f"{server} answered {response.status} with {cache}"
        return response.getheader("Set-Cookie", "")

    headers["Cookie"] = get("/start").partition(";")[0]

    def prepare(count: int) -> Any:
        browser.close()  # The server may have dropped it while the others ran.
        get(page)
        return repeating(lambda: get(page))(count)

    return prepare
