"""A set, and the algebra of sets."""

from typing import Final

from kvserver.config.settings import Integer
from kvserver.resp.numbers import parse_int
from kvserver.values.base import Value
from kvserver.values.members import MemberIndex, common_members, longest, members_only_in

MAX_INTSET_ENTRIES: Final = Integer(
    "set-max-intset-entries", 512, "The most integers in a set labelled `intset`."
)
MAX_LISTPACK_ENTRIES: Final = Integer(
    "set-max-listpack-entries", 128, "The most members in a set labelled `listpack`."
)
MAX_LISTPACK_VALUE: Final = Integer(
    "set-max-listpack-value", 64, "The longest member in a set labelled `listpack`."
)

_INTSET: Final = 0
_LISTPACK: Final = 1
_HASHTABLE: Final = 2
_LABELS: Final = ("intset", "listpack", "hashtable")
_OWN_MEMORY: Final = 96


class Set(Value):
    def __init__(self) -> None:
        super().__init__()
        self.index = MemberIndex([])
        self._label = _INTSET

    def type_name(self) -> str:
        return "set"

    def encoding(self) -> str:
        return _LABELS[self._label]

    def length(self) -> int:
        return len(self.index.keys)

    def memory(self) -> int:
        return _OWN_MEMORY + self.index.memory()

    def copy(self) -> "Set":
        twin = Set()
        twin.index = self.index.copy()
        twin._label = self._label
        return twin

    def shed(self, count: int) -> bool:
        return self.index.shed(count)

    def members(self) -> list[bytes]:
        """In Redis's order, where it has one."""
        if self._label == _INTSET:
            return sorted(self.index.slots, key=int)
        return list(self.index.slots) if self._label == _LISTPACK else self.index.keys.copy()

    def has(self, member: bytes) -> bool:
        return member in self.index.slots

    def expect(self, first: bytes, count: int) -> None:
        """Redis picks the label by how many members SADD brings, though they may repeat."""
        if self.length() == 0 and (count > MAX_INTSET_ENTRIES.value or parse_int(first) is None):
            self._label = _LISTPACK
        most = MAX_INTSET_ENTRIES if self._label == _INTSET else MAX_LISTPACK_ENTRIES
        if count > most.value:
            self._label = _HASHTABLE

    def add(self, member: bytes) -> bool:
        """True if it is new."""
        if member in self.index.slots:
            return False
        if self._label != _HASHTABLE:
            self._relabel_for(member)
        self.index.add(member)
        return True

    def remove(self, member: bytes) -> bool:
        slot = self.index.find(member)
        if slot >= 0:
            self.index.remove(slot)
        return slot >= 0

    def pop_random(self) -> bytes:
        slot = self.index.random_slot()
        member = self.index.keys[slot]
        self.index.remove(slot)
        return member

    def scan(self, cursor: int, count: int) -> tuple[int, list[bytes]]:
        if self._label != _HASHTABLE:
            return 0, self.members()
        start, stop = self.index.scan(cursor, count)
        return start, self.index.keys[start:stop]

    def _relabel_for(self, member: bytes) -> None:
        size = self.length()
        if self._label == _INTSET and parse_int(member) is not None:
            if size >= MAX_INTSET_ENTRIES.value:
                self._label = _HASHTABLE
        elif size >= MAX_LISTPACK_ENTRIES.value or len(member) > MAX_LISTPACK_VALUE.value:
            self._label = _HASHTABLE
        elif self._label == _INTSET:
            if size:
                self.index = MemberIndex(self.members())
            self._label = _LISTPACK if size == 0 or _fit_listpack(self.index.keys) else _HASHTABLE


def _fit_listpack(members: list[bytes]) -> bool:
    return (
        len(members) <= MAX_LISTPACK_ENTRIES.value and longest(members) <= MAX_LISTPACK_VALUE.value
    )


def set_of(members: list[bytes]) -> Set:
    """Takes the list over. A repeated member counts once."""
    value = Set()
    value.index = MemberIndex(members)
    if len(value.index.slots) < len(members):
        return set_of(list(value.index.slots))
    if len(members) > MAX_INTSET_ENTRIES.value or any(parse_int(each) is None for each in members):
        value._label = _LISTPACK if _fit_listpack(members) else _HASHTABLE
    return value


def intersection(sets: list[Set]) -> list[bytes]:
    smallest, *others = sorted(sets, key=Set.length)
    return common_members(smallest.members(), [other.index.slots for other in others])


def union(sets: list[Set]) -> list[bytes]:
    members: dict[bytes, int] = {}
    for each in sets:
        members.update(each.index.slots)
    return list(members)


def difference(sets: list[Set]) -> list[bytes]:
    return members_only_in(sets[0].members(), [other.index.slots for other in sets[1:]])
