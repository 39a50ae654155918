"""Keeps memory under `maxmemory` by evicting the worst of a few sampled keys."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from librt.random import randrange
from librt.time import time
from librt.vecs import vec
from mypy_extensions import i64

from kvserver.config.settings import Choice, Integer, Size, Words
from kvserver.resp.text import to_bytes
from kvserver.store.feed import EVICTED
from kvserver.store.table import NEVER, SlotSet, Table
from kvserver.store.usage import frequency_of
from kvserver.values.glob import Glob

if TYPE_CHECKING:
    from kvserver.store.database import Database
    from kvserver.store.keyspace import Keyspace

MAX_MEMORY: Final = Size("maxmemory", 0, "The most memory for data. 0 means no limit.")
POLICY: Final = Choice(
    "maxmemory-policy",
    "noeviction",
    "volatile-lru volatile-lfu volatile-random volatile-ttl"
    " allkeys-lru allkeys-lfu allkeys-random noeviction",
    "Which keys make room when memory is full.",
)
SAMPLES: Final = Integer("maxmemory-samples", 5, "Keys compared for each eviction.", low=1, high=64)
EVICT_ONLY: Final = Words(
    "maxmemory-evict-only", [], "Glob patterns. When set, only keys that match can be evicted."
)

_POOL_SIZE: Final = 16


class _Candidate:
    def __init__(self, worth: int, db: Database, key: bytes) -> None:
        self.worth = worth
        self.db = db
        self.key = key


class Eviction:
    def __init__(self, keyspace: Keyspace) -> None:
        self.keyspace = keyspace
        self.limit = NEVER
        self.volatile_only = False
        self.evicted_keys = 0
        self._order = ""  # lru, lfu, random or ttl; empty when nothing is evicted
        self._patterns: list[str] = []
        self._globs: list[Glob] = []
        # The least valuable keys of earlier samples, the worst last. It makes few samples enough.
        self._pool: list[_Candidate] = []

    def configure(self) -> None:
        """Follow the directives. A new policy or pattern takes one pass over all keys."""
        self.limit = MAX_MEMORY.value or NEVER
        scope, _, order = POLICY.value.partition("-")
        volatile_only = scope == "volatile"
        if (order, volatile_only, EVICT_ONLY.value) == self._rules():
            return
        self._order = order
        self.volatile_only = volatile_only
        self._patterns = EVICT_ONLY.value
        self._globs = [Glob(to_bytes(pattern)) for pattern in self._patterns]
        self._restart(self.keyspace.counting_uses)

    def adopt_policy_of(self, other: Eviction) -> None:
        """Our tables were filled under `other`, and the directives may have changed since."""
        if other._rules() != self._rules():
            self._restart(other.keyspace.counting_uses)

    def prepare(self, table: Table) -> None:
        restricted = self._order != "" and (self.volatile_only or len(self._globs) > 0)
        table.evictable = SlotSet(table.size) if restricted else None
        if restricted:
            for slot in range(table.size):
                self.classify(table, slot)

    def classify(self, table: Table, slot: int) -> None:
        if table.evictable is not None:
            table.evictable.include(slot, self._may_evict(table, slot))

    def run(self, until: float) -> bool:
        """Evict until memory is under the limit or the time is up. False if nothing can go."""
        while self.keyspace.used_memory > self.limit:
            if not self._evict_one():
                return False
            if time() > until:
                break
        return True

    def _rules(self) -> tuple[str, bool, list[str]]:
        return self._order, self.volatile_only, self._patterns

    def _restart(self, was_counting_uses: bool) -> None:
        keyspace = self.keyspace
        counting = keyspace.counting_uses = self._order == "lfu"
        self._pool.clear()
        for db in keyspace.databases:
            if counting != was_counting_uses:
                db.table.usage = vec[i64]([keyspace.new_usage()] * db.table.size)
            self.prepare(db.table)

    def _may_evict(self, table: Table, slot: int) -> bool:
        if self.volatile_only and not table.deadlines[slot]:
            return False
        key = table.index.keys[slot]
        return not self._globs or any(glob.matches(key) for glob in self._globs)

    def _evict_one(self) -> bool:
        if not self._order:
            return False
        databases = [db for db in self.keyspace.databases if _evictable_count(db.table)]
        if not databases:
            return False
        if self._order == "random":
            db = databases[randrange(len(databases))]
            slot = _sample(db.table)
        else:
            db, slot = self._worst(databases)
        self.evicted_keys += 1
        db.drop(slot, EVICTED)
        return True

    def _worst(self, databases: list[Database]) -> tuple[Database, int]:
        while True:
            for db in databases:
                for _ in range(SAMPLES.value):
                    self._consider(db, _sample(db.table))
            while self._pool:
                candidate = self._pool.pop()
                table = candidate.db.table
                slot = table.index.find(candidate.key)
                # Since it was sampled, it may have been deleted, used, or put out of reach.
                if (
                    slot >= 0
                    and self._worth(table, slot) <= candidate.worth
                    and self._may_evict(table, slot)
                ):
                    return candidate.db, slot

    def _consider(self, db: Database, slot: int) -> None:
        pool = self._pool
        worth = self._worth(db.table, slot)
        position = 0
        while position < len(pool) and pool[position].worth > worth:
            position += 1
        if position or len(pool) < _POOL_SIZE:
            pool.insert(position, _Candidate(worth, db, db.table.index.keys[slot]))
            if len(pool) > _POOL_SIZE:
                pool.pop(0)

    def _worth(self, table: Table, slot: int) -> int:
        if self._order == "lru":
            return table.usage[slot]
        if self._order == "lfu":
            return frequency_of(table.usage[slot], self.keyspace.now)
        return table.deadlines[slot]


def _evictable_count(table: Table) -> int:
    return table.size if table.evictable is None else len(table.evictable.members)


def _sample(table: Table) -> int:
    return table.index.random_slot() if table.evictable is None else table.evictable.random_slot()
