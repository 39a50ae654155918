"""A hash, whose fields may have deadlines.

A small one is packed in a single `bytes`: its names and values in turn, with a separator before
and after each. The separator is any byte that occurs in none of them.
"""

from typing import Final

from librt.random import randrange

from kvserver.config.settings import Integer, Size
from kvserver.values.base import Value, bytes_memory
from kvserver.values.members import ELEMENT_MEMORY, MemberIndex, longest, total_length
from kvserver.values.sorted_sets import SortedSet

MAX_LISTPACK_ENTRIES: Final = Integer(
    "hash-max-listpack-entries hash-max-ziplist-entries",
    512,
    "The most fields in a hash labelled `listpack`.",
)
MAX_LISTPACK_VALUE: Final = Size(
    "hash-max-listpack-value hash-max-ziplist-value",
    64,
    "The longest name or value in a hash labelled `listpack`.",
)

LATEST_DEADLINE: Final = 2**48 - 1

# Packed fields are searched from the start. So is Redis's listpack, but not its hashtable.
_MOST_PACKED_AS_LISTPACK: Final = 8192
_MOST_PACKED_AS_HASHTABLE: Final = 2048
_USUAL_SEPARATOR: Final = b"\xc1"  # neither UTF-8 nor MessagePack uses it
_EVERY_BYTE: Final = bytes(range(256))
_OWN_MEMORY: Final = 96
_TABLE_MEMORY: Final = 150


class _Table:
    def __init__(self, index: MemberIndex, values: list[bytes]) -> None:
        self.index = index
        self.values = values
        self.value_bytes = total_length(values)

    def set(self, name: bytes, value: bytes) -> bool:
        slot = self.index.find(name)
        self.value_bytes += len(value)
        if slot < 0:
            self.index.add(name)
            self.values.append(value)
        else:
            self.value_bytes -= len(self.values[slot])
            self.values[slot] = value
        return slot < 0

    def remove(self, name: bytes) -> bool:
        slot = self.index.find(name)
        if slot < 0:
            return False
        self.value_bytes -= len(self.values[slot])
        self.index.remove(slot)
        last = self.values.pop()
        if slot < len(self.values):
            self.values[slot] = last
        return True


class Hash(Value):
    def __init__(self) -> None:
        super().__init__()
        self._fields: bytes | _Table = _USUAL_SEPARATOR
        self._deadlines: SortedSet | None = None
        self._compact = True
        self.ever_timed = False
        """Only for the label, which changes at the first attempt to give a field a deadline."""

    def type_name(self) -> str:
        return "hash"

    def encoding(self) -> str:
        if not self._compact:
            return "hashtable"
        return "listpackex" if self.ever_timed else "listpack"

    def length(self) -> int:
        fields = self._fields
        return fields.count(fields[0]) >> 1 if isinstance(fields, bytes) else len(fields.values)

    def is_gone(self) -> bool:
        fields = self._fields
        return len(fields) == 1 if isinstance(fields, bytes) else len(fields.values) == 0

    def memory(self) -> int:
        fields = self._fields
        own = _OWN_MEMORY if self._deadlines is None else _OWN_MEMORY + self._deadlines.memory()
        if isinstance(fields, bytes):
            return own + bytes_memory(fields)
        values = len(fields.values) * ELEMENT_MEMORY + fields.value_bytes
        return own + _TABLE_MEMORY + fields.index.memory() + values

    def copy(self) -> "Hash":
        twin = Hash()
        fields = self._fields
        twin._fields = (
            fields
            if isinstance(fields, bytes)
            else _Table(fields.index.copy(), fields.values.copy())
        )
        twin._deadlines = None if self._deadlines is None else self._deadlines.copy()
        twin._compact = self._compact
        twin.ever_timed = self.ever_timed
        twin.due = self.due
        return twin

    def shed(self, count: int) -> bool:
        if self._deadlines is not None and self._deadlines.shed(count):
            return True
        fields = self._fields
        if isinstance(fields, bytes):
            return False
        del fields.values[-count:]
        return fields.index.shed(count)

    # Fields

    def get(self, name: bytes) -> bytes | None:
        fields = self._fields
        if isinstance(fields, bytes):
            start = _find_value(fields, name)
            return None if start < 0 else fields[start : fields.find(fields[0], start)]
        slot = fields.index.find(name)
        return None if slot < 0 else fields.values[slot]

    def items(self) -> list[bytes]:
        """Name, value, name, value… in order of insertion while the label is `listpack`."""
        fields = self._fields
        if isinstance(fields, bytes):
            return _unpack(fields)
        if not self._compact:
            return _interleave(fields.index.keys, fields.values)
        slots = fields.index.slots
        return _interleave(list(slots), [fields.values[slot] for slot in slots.values()])

    def columns(self) -> tuple[list[bytes], list[bytes]]:
        """The names and their values, in no order. Not a copy, so stale after the next change."""
        fields = self._fields
        if isinstance(fields, bytes):
            items = _unpack(fields)
            return items[::2], items[1::2]
        return fields.index.keys, fields.values

    def random_name(self) -> bytes:
        fields = self._fields
        if isinstance(fields, bytes) and self._compact:
            return _random_name(fields)
        names = self.columns()[0]
        return names[randrange(len(names))]

    def scan(self, cursor: int, count: int) -> tuple[int, list[bytes]]:
        fields = self._fields
        if self._compact or isinstance(fields, bytes):
            return 0, self.items()
        start, stop = fields.index.scan(cursor, count)
        return start, _interleave(fields.index.keys[start:stop], fields.values[start:stop])

    def set(self, name: bytes, value: bytes, keep_deadline: bool = False) -> bool:
        """True if the field is new."""
        fields = self._fields
        if isinstance(fields, bytes):
            is_new = self._set_packed(fields, name, value)
        else:
            is_new = fields.set(name, value)
        if self._compact:
            limit = MAX_LISTPACK_VALUE.value
            too_many = is_new and self.length() > MAX_LISTPACK_ENTRIES.value
            self._compact = not too_many and len(name) <= limit and len(value) <= limit
        if self.due and not keep_deadline:
            self.set_deadline(name, 0)
        return is_new

    def remove(self, name: bytes) -> bool:
        if self.due:
            self.set_deadline(name, 0)
        return self._remove_field(name)

    def _remove_field(self, name: bytes) -> bool:
        fields = self._fields
        if not isinstance(fields, bytes):
            return fields.remove(name)
        start = _find_value(fields, name)
        if start >= 0:
            self._fields = fields[: start - len(name) - 2] + fields[fields.find(fields[0], start) :]
        return start >= 0

    def _set_packed(self, packed: bytes, name: bytes, value: bytes) -> bool:
        separator = packed[0]
        start = _find_value(packed, name)
        if len(value) > self._most_packed() or separator in value or separator in name:
            items = _unpack(packed)
            if start < 0:
                items += [name, value]
            else:
                items[packed.count(separator, 0, start) - 1] = value
            self._arrange(items)
            return start < 0
        if start < 0:
            packed = packed[:1].join([packed[:-1], name, value, b""])
        else:
            packed = b"".join([packed[:start], value, packed[packed.find(separator, start) :]])
        self._fields = packed
        if len(packed) > self._most_packed():
            self._arrange(_unpack(packed))
        return start < 0

    def _most_packed(self) -> int:
        return _MOST_PACKED_AS_LISTPACK if self._compact else _MOST_PACKED_AS_HASHTABLE

    def _arrange(self, items: list[bytes]) -> None:
        separator = b""
        if len(items) + total_length(items) < self._most_packed():
            contents = b"".join(items)
            separator = _USUAL_SEPARATOR
            if separator[0] in contents:
                separator = _EVERY_BYTE.translate(None, contents)[-1:]
        if separator:
            self._fields = separator.join([b"", *items, b""])
        else:
            self._fields = _Table(MemberIndex(items[::2]), items[1::2])

    # Deadlines

    def deadline(self, name: bytes) -> int:
        """In Unix ms, or 0 for none."""
        deadline = None if self._deadlines is None else self._deadlines.score(name)
        return 0 if deadline is None else int(deadline)

    def set_deadline(self, name: bytes, deadline: int) -> None:
        """Set, or with 0 clear, the deadline of a field that exists."""
        deadlines = self._deadlines
        if deadlines is None:
            if not deadline:
                return
            deadlines = self._deadlines = SortedSet()
            self.ever_timed = True
        deadlines.remove(name)
        if deadline:
            deadlines.add(name, float(deadline))
        self._update_due(deadlines)

    def is_overdue(self, name: bytes, now: int) -> bool:
        return 0 < self.due < now and 0 < self.deadline(name) < now

    def get_live(self, name: bytes, now: int) -> bytes | None:
        return None if self.is_overdue(name, now) else self.get(name)

    def count_overdue(self, now: int) -> int:
        deadlines = self._deadlines
        return 0 if deadlines is None else deadlines.ranking.count_below_score(float(now), False)

    def expire_fields(self, now: int, limit: int) -> list[bytes]:
        deadlines = self._deadlines
        if deadlines is None:
            return []
        names = deadlines.pop_ranks(0, min(self.count_overdue(now), limit)).members
        for name in names:
            self._remove_field(name)
        self._update_due(deadlines)
        return names

    def _update_due(self, deadlines: SortedSet) -> None:
        if deadlines.length():
            self.due = int(deadlines.ranking.slice(0, 1).scores[0])
        else:
            self.due = 0
            self._deadlines = None


def hash_of(items: list[bytes]) -> Hash:
    """From name, value, name, value… A repeated name keeps its last value."""
    names = items[::2]
    if len(set(names)) < len(names):
        fields = dict(zip(names, items[1::2], strict=True))
        items = _interleave(list(fields), list(fields.values()))
    value = Hash()
    value._compact = (
        len(items) <= 2 * MAX_LISTPACK_ENTRIES.value and longest(items) <= MAX_LISTPACK_VALUE.value
    )
    value._arrange(items)
    return value


def _unpack(packed: bytes) -> list[bytes]:
    return packed.split(packed[:1])[1:-1]


def _find_value(packed: bytes, name: bytes) -> int:
    """Where the field's value starts, or -1."""
    separator = packed[:1]
    wanted = separator + name + separator
    found = packed.find(wanted)
    # A value can look like the name. An even number of separators comes before a real one.
    counted = separators = 0
    while found > 0:
        separators += packed.count(separator, counted, found)
        if not separators & 1:
            break
        counted = found
        found = packed.find(wanted, found + 1)
    return -1 if found < 0 or packed[0] in name else found + len(wanted)


def _random_name(packed: bytes) -> bytes:
    """Each name has a separator on either side, and short items make one quick to hit."""
    separator = packed[0]
    at = randrange(len(packed) - 1)
    while packed[at] != separator:
        at = randrange(len(packed) - 1)
    if packed.count(separator, 0, at) & 1:
        at = packed.rfind(separator, 0, at)
    return packed[at + 1 : packed.find(separator, at + 1)]


def _interleave(names: list[bytes], values: list[bytes]) -> list[bytes]:
    items = [b""] * (2 * len(names))
    items[::2] = names
    items[1::2] = values
    return items
