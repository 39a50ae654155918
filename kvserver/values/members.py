"""The index that sets, large hashes and large sorted sets share."""

from collections.abc import Collection, Iterable
from itertools import filterfalse, islice
from typing import Final

from kvserver.values.dense import DenseKeys

# A `bytes` header, the allocator's average rounding, and a place in a list.
ELEMENT_MEMORY: Final = 50

_OWN_MEMORY: Final = 320
_DICT_ENTRY_MEMORY: Final = 38
_INT_MEMORY: Final = 32
_SHARED_INTS: Final = 256
_BATCH: Final = 128


def total_length(elements: list[bytes]) -> int:
    return sum(map(len, elements))


def longest(elements: list[bytes]) -> int:
    return max(map(len, elements), default=0)


def common_members(
    members: Iterable[bytes], others: list[Collection[bytes]], limit: int | None = None
) -> list[bytes]:
    """The first `limit` of `members` that all the others have."""
    found: list[bytes] = []
    remaining = iter(members)
    while (limit is None or len(found) < limit) and (batch := list(islice(remaining, _BATCH))):
        for other in others:
            batch = list(filter(other.__contains__, batch))
        found += batch
    return found[:limit]


def members_only_in(members: Iterable[bytes], others: list[Collection[bytes]]) -> list[bytes]:
    remaining = dict.fromkeys(members)
    for other in others:
        if len(other) < len(remaining):
            for member in filter(remaining.__contains__, other):
                del remaining[member]
        else:
            remaining = dict.fromkeys(filterfalse(other.__contains__, remaining))
    return list(remaining)


class MemberIndex(DenseKeys):
    """Dense keys that know their memory, and give it back when most of them have gone.

    `slots` iterates in order of insertion.
    """

    def __init__(self, members: list[bytes]) -> None:
        """Takes the list over. Its members must be distinct."""
        self.keys = members
        self.slots = dict(zip(members, range(len(members)), strict=True)) if members else {}
        self._bytes = total_length(members) if members else 0
        self._peak = len(members)

    def add(self, key: bytes) -> int:
        slot = DenseKeys.add(self, key)
        self._bytes += len(key)
        if slot == self._peak:
            self._peak += 1
        return slot

    def remove(self, slot: int) -> None:
        self._bytes -= len(self.keys[slot])
        DenseKeys.remove(self, slot)
        if len(self.keys) < self._peak >> 4:
            self.slots = dict(self.slots.items())
            self._peak = len(self.keys)

    def memory(self) -> int:
        size = len(self.keys)
        slot_numbers = (size - _SHARED_INTS) * _INT_MEMORY if size > _SHARED_INTS else 0
        entries = self._peak * _DICT_ENTRY_MEMORY + size * ELEMENT_MEMORY
        return _OWN_MEMORY + entries + slot_numbers + self._bytes

    def copy(self) -> "MemberIndex":
        twin = MemberIndex([])
        twin.keys = self.keys.copy()
        twin.slots = self.slots.copy()
        twin._bytes = self._bytes
        twin._peak = self._peak
        return twin
