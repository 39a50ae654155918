"""How long a project's first cache call takes when it has to start the embedded server."""

import shutil
import statistics
import time
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.harness import Bench, print_table
from django_kv.cache import KVCache
from support.projects import has_ended
from support.servers import wait_until

STORED_KEYS = 10_000


def run(bench: Bench) -> None:
    print_table("The embedded server's first call (ms)", ["", "median", "worst"], _rows(bench))


def _rows(bench: Bench) -> Iterator[list[str]]:
    for name, keys in (
        ("cold start, new directory", 0),
        (f"cold start, {STORED_KEYS:,} keys to load", STORED_KEYS),
    ):
        if bench.wants(name):
            times = [_first_call(bench.directory / "cold", keys) for _ in range(bench.rounds)]
            yield [name, f"{statistics.median(times) * 1e3:.0f}", f"{max(times) * 1e3:.0f}"]


def _first_call(directory: Path, keys: int) -> float:
    cache = KVCache("", {"OPTIONS": {"DIR": directory}})
    value = b"x" * 100 if keys else None
    if keys:
        cache.set_many(dict.fromkeys(map(str, range(keys)), value))
        _stop(directory)
    start = time.perf_counter()
    found = cache.get("0")
    elapsed = time.perf_counter() - start
    assert found == value
    _stop(directory)
    shutil.rmtree(directory)
    return elapsed


def _stop(directory: Path) -> None:
    server = psutil.Process(int((directory / "kvserver.pid").read_text()))
    server.terminate()
    wait_until(lambda: has_ended(server))
