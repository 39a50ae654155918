"""Totals that grow as a walk goes on. They are kept as JSON, in `Walk.tally`."""

import heapq
from typing import Any

from django_kv.admin import names
from django_kv.admin.protection import cache_keyspaces, is_own
from django_kv.admin.reading import ask_each, size_command, summarize
from django_kv.transport import Batch, Client, Read

MOST_NAMESPACES = 500
LONGEST_NAMESPACE = 200
TOP = 15


class NamespaceTotals:
    """The keys and bytes of each namespace directly under `parent`. The rest count under ""."""

    def __init__(self, tally: dict[str, Any], parent: bytes) -> None:
        self._totals: dict[str, list[int]] = tally.setdefault("namespaces", {})
        self._parent = parent
        self._caches = [] if parent else cache_keyspaces()

    def add(self, key: bytes, size: int = 0) -> None:
        child = self._child_of(key).decode("latin-1")
        if child not in self._totals and len(self._totals) >= MOST_NAMESPACES:
            child = ""
        totals = self._totals.setdefault(child, [0, 0])
        totals[0] += 1
        totals[1] += size

    def rows(self, limit: int) -> list[dict[str, Any]]:
        """The largest, and then a row without a name for all other keys."""
        ranked = sorted(self._totals, key=lambda child: self._totals[child][::-1], reverse=True)
        shown = [child for child in ranked if child][:limit]
        rows = [self._row(child, [child]) for child in shown]
        if others := list(self._totals.keys() - shown):
            rows.append(self._row("", others))
        return rows

    def _row(self, child: str, counted: list[str]) -> dict[str, Any]:
        name = child.encode("latin-1")
        return {
            "label": names.show(name),
            "namespace": names.show(self._parent + name),
            "keys": sum(self._totals[each][0] for each in counted),
            "size": sum(self._totals[each][1] for each in counted),
        }

    def _child_of(self, key: bytes) -> bytes:
        start = len(self._parent)
        limit = start + LONGEST_NAMESPACE
        end = key.find(b":", start, limit) + 1
        # A cache entry's prefix and version, or django_kv's root and kind, make one step.
        if not start and (is_own(key) or any(each.is_cache_entry(key) for each in self._caches)):
            end = key.find(b":", end, limit) + 1 or end
        return key[start:end]


class MemoryTotals:
    def __init__(self, client: Client, tally: dict[str, Any], parent: bytes) -> None:
        self._client = client
        self._tally = tally
        self.namespaces = NamespaceTotals(tally, parent)
        for name in "size", "lasting_keys", "lasting_size":
            tally.setdefault(name, 0)

    def add(self, keys: list[bytes]) -> None:
        sizes: list[int | None] = self._client.run(Batch(map(size_command, keys)))
        ttls = ask_each(self._client, (Read("PTTL", key) for key in keys))
        measured = [(size, key) for size, key in zip(sizes, keys, strict=True) if size]
        never_expire = {key for key, ttl in zip(keys, ttls, strict=True) if ttl == -1}
        lasting = [(size, key) for size, key in measured if key in never_expire]
        for size, key in measured:
            self.namespaces.add(key, size)
        self._tally["size"] += sum(size for size, _ in measured)
        self._tally["lasting_size"] += sum(size for size, _ in lasting)
        self._tally["lasting_keys"] += len(lasting)
        self._rank("biggest", measured)
        self._rank("lasting", lasting)

    def _rank(self, name: str, measured: list[tuple[int, bytes]]) -> None:
        top = self._tally.get(name, [])
        least = top[-1]["size"] if len(top) == TOP else 0
        entrants = [key for size, key in heapq.nlargest(TOP, measured) if size > least]
        rows = {
            row["query"]: row for row in [*top, *summarize(self._client, entrants)] if row["size"]
        }
        self._tally[name] = heapq.nlargest(TOP, rows.values(), key=lambda row: row["size"])
