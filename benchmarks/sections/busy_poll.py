"""What busy polling gains on an idle machine, and what it costs on a full one."""

import multiprocessing
import statistics
import time
from collections import defaultdict
from typing import Any

from benchmarks.harness import Bench, print_table
from benchmarks.peers import make_cache
from support.backends import KV_CACHE

SECONDS = 0.5
# Processes, cache writes in a page, and additions that stand for the rest of its work.
LOADS = {
    "1 process, only cache calls": (1, 5, 0),
    "1 process, 5 calls and then work": (1, 5, 20_000),
    "4 processes, only cache calls": (4, 5, 0),
    "4 processes, 5 calls and then work": (4, 5, 20_000),
    "4 processes, 1 call and then work": (4, 1, 20_000),
}


def serve_pages(entry: dict[str, Any], calls: int, work: int) -> int:
    cache, pages = make_cache(entry, "busy"), 0
    cache.set("key", b"value")
    deadline = time.perf_counter() + SECONDS
    while time.perf_counter() < deadline:
        for _ in range(calls):
            cache.set("key", b"value")
        sum(range(work))
        pages += 1
    return pages


def rows(bench: Bench):
    entries = [
        {
            "BACKEND": KV_CACHE,
            "LOCATION": bench.start_server("kvserver", "--busy-poll", choice).unix_url,
            "OPTIONS": {"BUSY_POLL": choice},
        }
        for choice in ("yes", "no")
    ]
    for name in filter(bench.wants, LOADS):
        processes, calls, work = LOADS[name]
        samples = defaultdict(list)
        with multiprocessing.get_context("fork").Pool(processes) as pool:
            for _ in range(bench.rounds):
                for index, entry in enumerate(entries):
                    pages = pool.starmap(serve_pages, [(entry, calls, work)] * processes, 1)
                    samples[index].append(sum(pages) / SECONDS)
        on, off = map(statistics.median, samples.values())
        yield [name, f"{on:,.0f}", f"{off:,.0f}", f"{on / off - 1:+.0%}"]


def run(bench: Bench) -> None:
    print_table("Busy polling: pages per second", ["", "on", "off", "gain"], rows(bench))
