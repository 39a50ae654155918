"""Streams.

An entry is kept as the RESP that XRANGE sends for it: one object whatever its number of fields,
and a range is a join. Entries are grouped into nodes exactly where Redis would start a new
listpack, since trimming with `~` drops whole nodes.
"""

from bisect import bisect_left, bisect_right
from typing import Final, cast

from hiredis import Reader

from kvserver.config.settings import Integer, Size
from kvserver.resp.numbers import INT64_MAX, INT64_MIN, parse_int
from kvserver.resp.output import Output
from kvserver.resp.writer import write_command
from kvserver.values.base import Value, bytes_memory
from kvserver.values.stream_groups import UNKNOWN, Footprint, Group
from kvserver.values.stream_ids import MAX_PART, format_id

NODE_MAX_BYTES: Final = Size(
    "stream-node-max-bytes", 4096, "The size at which a stream starts a new node. 0 for no limit."
)
NODE_MAX_ENTRIES: Final = Integer(
    "stream-node-max-entries", 100, "The entries in one node of a stream. 0 for no limit."
)
MAX_ENTRY_BYTES: Final = 2**30

_STREAM_MEMORY: Final = 420
_NODE_MEMORY: Final = 500
_ENTRY_MEMORY: Final = 66  # its ID, and a place in two lists
_EMPTY_NODE_BYTES: Final = 13  # a listpack's header and end, and three small numbers
_NINE: Final = 57


class Node:
    def __init__(self, start: int, names: list[bytes]) -> None:
        self.ids: list[int] = []
        self.entries: list[bytes] = []
        self.start = start
        self.top = start
        """The last ID that was added. Like `added` and `size`, it outlasts deletion."""
        self.added = 0
        self.names = names
        """The first entry's field names, which Redis does not repeat."""
        self.size = _EMPTY_NODE_BYTES + _integer_size(len(names)) + _strings_size(names)
        """What Redis's listpack would take."""

    def has_room(self, size: int) -> bool:
        if self.size + size >= (NODE_MAX_BYTES.value or MAX_ENTRY_BYTES):
            return False
        return self.added < NODE_MAX_ENTRIES.value or not NODE_MAX_ENTRIES.value

    def append(self, id_: int, fields: list[bytes], entry: bytes) -> None:
        self.ids.append(id_)
        self.entries.append(entry)
        self.top = id_
        self.added += 1
        size = 2 + _integer_size((id_ >> 64) - (self.start >> 64))
        size += _integer_size((id_ & MAX_PART) - (self.start & MAX_PART))
        if fields[::2] == self.names:
            size += _strings_size(fields[1::2]) + _integer_size(len(self.names) + 3)
        else:
            size += _strings_size(fields) + _integer_size(len(fields) + 4)
            size += _integer_size(len(fields) // 2)
        self.size += size

    def fields(self) -> list[list[bytes]]:
        """For each of `ids`: name, value, name, value…"""
        reader = Reader()
        reader.feed(b"".join(self.entries))
        return [cast(list[list[bytes]], reader.gets())[1] for _ in self.entries]

    def copy(self) -> "Node":
        twin = Node(self.start, self.names)
        twin.ids = self.ids.copy()
        twin.entries = self.entries.copy()
        twin.top, twin.added, twin.size = self.top, self.added, self.size
        return twin


class Stream(Value):
    def __init__(self) -> None:
        super().__init__()
        self.nodes: list[Node] = []
        """None is empty."""
        self.last_id = 0
        self.max_deleted_id = 0
        self.entries_added = 0
        self.groups: dict[bytes, Group] = {}
        self._starts: list[int] = []
        self._length = 0
        self._footprint = Footprint()

    def type_name(self) -> str:
        return "stream"

    def encoding(self) -> str:
        return "stream"

    def length(self) -> int:
        return self._length

    def memory(self) -> int:
        return _STREAM_MEMORY + self._footprint.size

    def is_gone(self) -> bool:
        return False

    def copy(self) -> "Stream":
        twin = Stream()
        twin.nodes = [node.copy() for node in self.nodes]
        twin.last_id = self.last_id
        twin.max_deleted_id = self.max_deleted_id
        twin.entries_added = self.entries_added
        twin.groups = {name: group.copy(twin._footprint) for name, group in self.groups.items()}
        twin._starts = self._starts.copy()
        twin._length = self._length
        twin._footprint.size = self._footprint.size
        return twin

    def shed(self, count: int) -> bool:
        if self.groups:
            if not self.groups[next(reversed(self.groups))].shed():
                self.groups.popitem()
        else:
            while self.nodes and count > 0:
                count -= len(self.nodes.pop().ids)
        return bool(self.nodes or self.groups)

    # Reading

    def first_id(self) -> int:
        """0 if there is no entry."""
        return self.nodes[0].ids[0] if self.nodes else 0

    def top_id(self) -> int:
        """That of the last entry still here. 0 if there is none."""
        return self.nodes[-1].ids[-1] if self.nodes else 0

    def find(self, id_: int) -> bytes | None:
        index = bisect_right(self._starts, id_) - 1
        if index < 0:
            return None
        node = self.nodes[index]
        place = bisect_right(node.ids, id_) - 1
        return node.entries[place] if node.ids[place] == id_ else None

    def range(self, start: int, end: int, count: int, ids: list[int] | None = None) -> list[bytes]:
        """The first `count` entries from `start` to `end`. Their IDs are added to `ids`."""
        entries: list[bytes] = []
        index = max(bisect_right(self._starts, start) - 1, 0)
        while index < len(self.nodes) and len(entries) < count and self._starts[index] <= end:
            node = self.nodes[index]
            low = bisect_left(node.ids, start)
            high = min(bisect_right(node.ids, end), low + count - len(entries))
            entries.extend(node.entries[low:high])
            if ids is not None:
                ids.extend(node.ids[low:high])
            index += 1
        return entries

    def reverse_range(self, start: int, end: int, count: int) -> list[bytes]:
        """The last `count` entries from `start` to `end`, the last first."""
        entries: list[bytes] = []
        index = bisect_right(self._starts, end) - 1
        while index >= 0 and len(entries) < count and self.nodes[index].top >= start:
            node = self.nodes[index]
            high = bisect_right(node.ids, end)
            low = max(bisect_left(node.ids, start), high - count + len(entries))
            entries.extend(node.entries[low:high][::-1])
            index -= 1
        return entries

    # Changing

    def append(self, id_: int, fields: list[bytes]) -> bytes:
        """Add an entry with an ID above `last_id`. Returns the ID as text."""
        size = 0
        for field in fields:
            size += len(field)
        if not self.nodes or not self.nodes[-1].has_room(size):
            self.nodes.append(Node(id_, fields[::2]))
            self._starts.append(id_)
            self._footprint.size += _node_memory(self.nodes[-1])
        text = format_id(id_)
        out = Output()
        out.write(b"*2\r\n$%d\r\n%b\r\n" % (len(text), text))
        write_command(out, fields)
        entry = out.take_joined()
        self.nodes[-1].append(id_, fields, entry)
        self._footprint.size += _ENTRY_MEMORY + bytes_memory(entry)
        self._length += 1
        self.entries_added += 1
        self.last_id = id_
        return text

    def delete(self, id_: int) -> bool:
        if self.find(id_) is None:
            return False
        index = bisect_right(self._starts, id_) - 1
        node = self.nodes[index]
        place = bisect_left(node.ids, id_)
        self._cut(node, place, place + 1)
        if not node.ids:
            self._drop_nodes(index, index + 1)
        self.max_deleted_id = max(self.max_deleted_id, id_)
        return True

    def trim(self, keep: int, below: int, approximate: bool, limit: int) -> int:
        """Remove the oldest entries whose IDs are `below` the given one, down to `keep` of them.

        If `approximate`, only whole nodes go, and no more than `limit` entries unless that is 0.
        """
        before = self._length
        emptied = 0
        for node in self.nodes:
            size = len(node.ids)
            if self._length - size >= keep and node.top < below:
                if limit and before - self._length + size > limit:
                    break
                self._cut(node, 0, size)
                emptied += 1
                continue
            if not approximate and self._length > keep:
                self._cut(node, 0, min(self._length - keep, bisect_left(node.ids, below)))
                if not node.ids:
                    emptied += 1
            break
        if emptied:
            self._drop_nodes(0, emptied)
        return before - self._length

    def _cut(self, node: Node, low: int, high: int) -> None:
        freed = _ENTRY_MEMORY * (high - low)
        for entry in node.entries[low:high]:
            freed += bytes_memory(entry)
        self._footprint.size -= freed
        self._length -= high - low
        del node.ids[low:high], node.entries[low:high]

    def _drop_nodes(self, low: int, high: int) -> None:
        for node in self.nodes[low:high]:
            self._footprint.size -= _node_memory(node)
        del self.nodes[low:high], self._starts[low:high]

    # Groups

    def add_group(self, name: bytes, last_id: int, entries_read: int) -> Group:
        """Add a group that is not here yet."""
        group = self.groups[name] = Group(name, last_id, entries_read, self._footprint)
        return group

    def remove_group(self, name: bytes) -> None:
        self._footprint.size -= self.groups.pop(name).memory

    def sorted_groups(self) -> list[Group]:
        return [self.groups[name] for name in sorted(self.groups)]

    def advance(self, group: Group, id_: int) -> None:
        """Move a group on to the entry that follows its `last_id`."""
        if group.entries_read != UNKNOWN and not self._has_gap_from(id_):
            group.entries_read += 1
        elif self.entries_added:
            group.entries_read = self.entries_up_to(id_)
        group.last_id = id_

    def lag(self, group: Group) -> int | None:
        """How many entries the group has yet to read, unless deletions hide that."""
        if not self.entries_added:
            return 0
        read = group.entries_read
        if read == UNKNOWN or self._has_gap_from(group.last_id):
            read = self.entries_up_to(group.last_id)
        return None if read == UNKNOWN else self.entries_added - read

    def entries_up_to(self, id_: int) -> int:
        """How many entries were ever added up to this ID. Known only at the stream's ends."""
        if not self.entries_added:
            return 0
        if id_ == self.last_id or (id_ < self.last_id and not self._length):
            return self.entries_added
        first = self.first_id()
        if id_ > self.last_id or id_ > first or self.max_deleted_id >= first:
            return UNKNOWN
        return self.entries_added - self._length + (1 if id_ == first else 0)

    def _has_gap_from(self, id_: int) -> bool:
        return self._length > 0 and self.max_deleted_id >= max(id_, self.first_id())


def _node_memory(node: Node) -> int:
    memory = _NODE_MEMORY
    for name in node.names:
        memory += bytes_memory(name) + 8
    return memory


def _integer_size(number: int) -> int:
    """In a listpack, with the length that follows each element. Differences of IDs can wrap."""
    if -4096 <= number < 4096:
        return 2 if 0 <= number < 128 else 3
    if not INT64_MIN <= number <= INT64_MAX:
        return _integer_size((number - INT64_MIN) % 2**64 + INT64_MIN)
    bits = (~number if number < 0 else number).bit_length()
    return 3 + bits // 8 if bits < 32 else 10


def _strings_size(strings: list[bytes]) -> int:
    total = 0
    for string in strings:
        size = len(string)
        number = parse_int(string) if size and string[0] <= _NINE else None
        if number is not None:
            total += _integer_size(number)
        elif size < 64:
            total += size + 2
        else:
            size += 2 if size < 4096 else 5
            total += size + (size.bit_length() + 6) // 7
    return total
