"""One database's rows, kept in columns so that a key costs no object of its own."""

from typing import Final

from librt.random import randrange
from librt.vecs import append, pop, vec
from mypy_extensions import i64

from kvserver.values.base import Value
from kvserver.values.dense import DENSE_ENTRY_MEMORY, DenseKeys

ROW_MEMORY: Final = DENSE_ENTRY_MEMORY + 28
BLOCK_BITS: Final = 6
NEVER: Final = 1 << 61


class SlotSet:
    """Some of a table's slots, sampled in constant time however few they are."""

    def __init__(self, size: int) -> None:
        self.members = vec[i64]()
        self.positions = vec[i64]([-1] * size)

    def include(self, slot: int, wanted: bool) -> None:
        position = self.positions[slot]
        if wanted and position < 0:
            self.positions[slot] = len(self.members)
            self.members = append(self.members, slot)
        elif not wanted and position >= 0:
            self.members, last = pop(self.members)
            if last != slot:
                self.members[position] = last
                self.positions[last] = position
            self.positions[slot] = -1

    def add_slot(self) -> None:
        self.positions = append(self.positions, -1)

    def remove_slot(self, slot: int) -> None:
        """Follow the table, which moves its last row into `slot`."""
        self.include(slot, False)
        self.positions, position = pop(self.positions)
        if position >= 0:
            self.positions[slot] = position
            self.members[position] = slot

    def random_slot(self) -> int:
        return int(self.members[randrange(len(self.members))])


class Table:
    def __init__(self) -> None:
        self.index = DenseKeys()
        self.values: list[bytes | Value] = []
        self.deadlines = vec[i64]()  # Unix ms, or 0
        self.usage = vec[i64]()
        self.memory = 0
        self.deadline_count = 0
        self.deadline_total = 0
        self.keys_with_field_deadlines: set[bytes] = set()
        self.local_deadlines = DenseKeys()
        """On a replica, the keys that its own clients gave a deadline. Some may be gone."""
        # Nothing in a block of slots expires before its entry here, nor anywhere before
        # `earliest`. Active expiry reads only the blocks that are due, and a write does O(1) work.
        self.block_earliest: list[int] = []
        self.earliest = NEVER
        self.evictable: SlotSet | None = None
        """None while every key may be evicted, or none will be."""
        self._peak_size = 0

    @property
    def size(self) -> int:
        return len(self.values)

    def append(self, key: bytes, value: bytes | Value, usage: int) -> int:
        slot = self.index.add(key)
        self.values.append(value)
        self.deadlines = append(self.deadlines, 0)
        self.usage = append(self.usage, usage)
        if slot >> BLOCK_BITS == len(self.block_earliest):
            self.block_earliest.append(NEVER)
            self._peak_size = max(self._peak_size, slot)
        if self.evictable is not None:
            self.evictable.add_slot()
        return slot

    def remove(self, slot: int) -> None:
        self.set_deadline(slot, 0)
        if self.keys_with_field_deadlines:
            self.keys_with_field_deadlines.discard(self.index.keys[slot])
        if self.evictable is not None:
            self.evictable.remove_slot(slot)
        self.index.remove(slot)
        value = self.values.pop()
        self.deadlines, deadline = pop(self.deadlines)
        self.usage, usage = pop(self.usage)
        if slot < len(self.values):
            self.values[slot] = value
            self.deadlines[slot] = deadline
            self.usage[slot] = usage
            self.visit_by(slot, deadline)
            if isinstance(value, Value):
                self.visit_by(slot, value.due)

    def set_deadline(self, slot: int, deadline: int) -> None:
        previous = int(self.deadlines[slot])
        if previous != deadline:
            self.deadlines[slot] = deadline
            self.deadline_count += int(deadline != 0) - int(previous != 0)
            self.deadline_total += deadline - previous
            self.visit_by(slot, deadline)

    def mark_deadline(self, slot: int, is_local: bool) -> None:
        key = self.index.keys[slot]
        mark = self.local_deadlines.find(key)
        if is_local and mark < 0:
            self.local_deadlines.add(key)
        elif not is_local and mark >= 0:
            self.local_deadlines.remove(mark)

    def visit_by(self, slot: int, moment: int) -> None:
        """Have active expiry look at the slot once `moment` has passed. 0 asks for nothing."""
        if moment and moment < self.block_earliest[slot >> BLOCK_BITS]:
            self.block_earliest[slot >> BLOCK_BITS] = moment
            if moment < self.earliest:
                self.earliest = moment

    def compact(self) -> None:
        """Give back the memory of a table that has mostly emptied. Only lists do by themselves."""
        if self.size < self._peak_size // 16:
            self.index.slots = dict(self.index.slots.items())
            self.deadlines = vec[i64](self.deadlines)
            self.usage = vec[i64](self.usage)
            self._peak_size = self.size

    def shed(self, count: int) -> list[bytes | Value]:
        """Take `count` values out of a table that is no longer in use."""
        # Each large block takes the kernel some ms, so they do not all wait for the end.
        if len(self.deadlines):
            self.deadlines = vec[i64]()
            self.usage = vec[i64]()
            self.evictable = None
        self.index.shed(count)
        values = self.values[-count:]
        del self.values[-count:]
        return values
