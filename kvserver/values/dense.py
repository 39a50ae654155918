"""A set of byte strings that can be sampled in constant time and scanned with a plain cursor."""

from typing import Final

from librt.random import randrange

# A dict entry and its index at the average load, the slot number, and a place in the list.
DENSE_ENTRY_MEMORY: Final = 88


class DenseKeys:
    """Each key has a slot, and the slots are 0 to len - 1.

    An owner keeps its values in lists indexed by slot, and mirrors each `add` and `remove`.
    """

    def __init__(self) -> None:
        self.slots: dict[bytes, int] = {}
        self.keys: list[bytes] = []

    def find(self, key: bytes) -> int:
        """The key's slot, or -1."""
        slot = self.slots.get(key)
        return -1 if slot is None else slot

    def add(self, key: bytes) -> int:
        """Give the next slot to a key that is not here yet."""
        slot = len(self.keys)
        self.slots[key] = slot
        self.keys.append(key)
        return slot

    def remove(self, slot: int) -> None:
        """Empty a slot, and move the last key into it."""
        del self.slots[self.keys[slot]]
        last = self.keys.pop()
        if slot < len(self.keys):
            self.keys[slot] = last
            self.slots[last] = slot

    def random_slot(self) -> int:
        return randrange(len(self.keys))

    def scan(self, cursor: int, count: int) -> tuple[int, int]:
        """The slots `start:stop` for one step of a scan. `start` is the next cursor.

        A scan runs from the top down. A key only ever moves down, so none can slip past it.
        """
        size = len(self.keys)
        stop = size if cursor == 0 or cursor > size else cursor
        return max(stop - count, 0), stop

    def copy(self) -> "DenseKeys":
        twin = DenseKeys()
        twin.slots = self.slots.copy()
        twin.keys = self.keys.copy()
        return twin

    def shed(self, count: int) -> bool:
        """Free `count` keys, leaving the rest unusable. True if more remain."""
        del self.keys[-count:]
        for _ in range(min(count, len(self.slots))):
            self.slots.popitem()
        return len(self.keys) > 0
