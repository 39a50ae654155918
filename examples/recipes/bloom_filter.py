"""Keeps lookups of things that do not exist away from the database.

A Bloom filter turns nearly all of them away. The few that slip through are cached as misses.
"""

import hashlib
import math

from django.core.cache import cache


class BloomFilter:
    def __init__(self, name, capacity, error_rate=0.01):
        self.bits = math.ceil(-capacity * math.log(error_rate) / math.log(2) ** 2)
        self.hashes = max(1, round(self.bits / capacity * math.log(2)))
        self.key = f"bloom:{name}:{self.bits}:{self.hashes}"

    def add(self, item):
        """Call it before the item is saved."""
        self._set(self._positions(item))

    def fill(self, items):
        """Add what exists already. One more bit then says that the filter can be trusted."""
        for item in items:
            self.add(item)
        self._set([self.bits])

    def might_contain(self, item):
        reads = [word for bit in [self.bits, *self._positions(item)] for word in ("GET", "u1", bit)]
        is_filled, *bits = cache.execute("BITFIELD_RO", self.key, *reads)
        return not is_filled or all(bits)

    def _set(self, bits):
        writes = [word for bit in bits for word in ("SET", "u1", bit, 1)]
        cache.execute("BITFIELD", self.key, *writes)

    def _positions(self, item):
        digest = hashlib.shake_128(str(item).encode()).digest(8 * self.hashes)
        return [int.from_bytes(digest[at : at + 8]) % self.bits for at in range(0, len(digest), 8)]


def lookup(known, item, load):
    """`load(item)` returns None for what does not exist, and get_or_set caches that too."""
    if not known.might_contain(item):
        return None
    return cache.get_or_set(f"{known.key}:{item}", lambda: load(item), timeout=60)
