"""A list: one Python list with spare room at its front."""

from typing import Final

from kvserver.config.settings import INT32_MAX, Integer
from kvserver.values.base import Value
from kvserver.values.members import ELEMENT_MEMORY, total_length

MAX_LISTPACK_SIZE: Final = Integer(
    "list-max-listpack-size list-max-ziplist-size",
    -2,
    "The largest list labelled `listpack`: so many elements, or for -1 to -5, 4 to 64 KB.",
    low=-INT32_MAX - 1,
    high=INT32_MAX,
)

_OWN_MEMORY: Final = 200
_POINTER: Final = 8
_LEAST_ROOM: Final = 4
_FIRST_STRETCH: Final = 16
_LISTPACK_HEADER: Final = 7
_LISTPACK_ENTRY_OVERHEAD: Final = 2
_COUNTED_LISTPACK_BYTES: Final = 8192


class List(Value):
    """Positions count from 0 at the left, and must be in range."""

    def __init__(self) -> None:
        super().__init__()
        self._cells: list[bytes] = []
        self._head = 0
        self._bytes = 0
        self._compact = True

    def type_name(self) -> str:
        return "list"

    def encoding(self) -> str:
        return "listpack" if self._compact else "quicklist"

    def length(self) -> int:
        return len(self._cells) - self._head

    def memory(self) -> int:
        return _OWN_MEMORY + self._head * _POINTER + self.length() * ELEMENT_MEMORY + self._bytes

    def copy(self) -> "List":
        twin = list_of(self.elements())
        twin._compact = self._compact
        return twin

    def shed(self, count: int) -> bool:
        del self._cells[-count:]
        return len(self._cells) > 0

    def elements(self) -> list[bytes]:
        return self._cells[self._head :]

    def slice(self, start: int, stop: int) -> list[bytes]:
        return self._cells[self._head + start : self._head + stop]

    def at(self, position: int) -> bytes:
        return self._cells[self._head + position]

    def push(self, element: bytes, left: bool) -> None:
        if left:
            if self._head == 0:
                self._head = _LEAST_ROOM + (len(self._cells) >> 2)
                self._cells[:0] = [b""] * self._head
            self._head -= 1
            self._cells[self._head] = element
        else:
            self._cells.append(element)
        self._grew(len(element))

    def pop(self, left: bool) -> bytes:
        if left:
            element = self._cells[self._head]
            self._cells[self._head] = b""
            self._head += 1
        else:
            element = self._cells.pop()
        self._shrank(len(element))
        return element

    def pop_many(self, count: int, left: bool) -> list[bytes]:
        """Up to `count` elements, the outermost first."""
        count = min(count, self.length())
        if left:
            elements = self.slice(0, count)
            self._cells[self._head : self._head + count] = [b""] * count
            self._head += count
        else:
            start = len(self._cells) - count
            elements = self._cells[start:]
            del self._cells[start:]
            elements.reverse()
        self._shrank(total_length(elements))
        return elements

    def replace(self, position: int, element: bytes) -> None:
        previous = self.at(position)
        self._cells[self._head + position] = element
        self._bytes += len(element)
        # Redis makes room for the new element before it drops the old one.
        self._compact = self._compact and self._fits_listpack(self.length() + 1, 1)
        self._shrank(len(previous))

    def insert(self, position: int, element: bytes) -> None:
        if position < self._head and position < self.length() >> 1:
            self._cells[self._head - 1 : self._head + position] = [
                *self.slice(0, position),
                element,
            ]
            self._head -= 1
        else:
            self._cells.insert(self._head + position, element)
        self._grew(len(element))

    def positions(self, element: bytes, limit: int, reach: int, left: bool) -> list[int]:
        """The first `limit` places of `element` within `reach` of an end, the outermost first."""
        size = self.length()
        reach = min(reach, size)
        head = self._head
        if left:
            return [
                cell - head for cell in _search(self._cells, element, head, head + reach, limit)
            ]
        # Python searches only forwards, so reverse ever longer stretches from the right.
        found: list[int] = []
        stop = size
        while stop > size - reach and len(found) < limit:
            start = max(stop - (size - stop) - _FIRST_STRETCH, size - reach)
            stretch = self.slice(start, stop)
            stretch.reverse()
            for offset in _search(stretch, element, 0, len(stretch), limit - len(found)):
                found.append(stop - 1 - offset)
            stop = start
        return found

    def remove(self, element: bytes, limit: int, left: bool) -> int:
        """Remove the `limit` occurrences nearest to an end. Returns how many there were."""
        found = self.positions(element, limit, self.length(), left)
        if not found:
            return 0
        # Close the gaps from the nearer end, so that the work is no more than the search's.
        first, last = min(found[0], found[-1]), max(found[0], found[-1])
        from_left = last < self.length() - first
        start, stop = (0, last + 1) if from_left else (first, self.length())
        between = [each for each in self.slice(first, last) if each != element]
        kept = self.slice(start, first) + between + self.slice(last + 1, stop)
        gap = len(found) if from_left else 0
        self._cells[self._head + start : self._head + stop] = [b""] * gap + kept
        self._head += gap
        self._shrank(len(element) * len(found))
        return len(found)

    def _grew(self, length: int) -> None:
        self._bytes += length
        if self._compact:
            self._compact = self._fits_listpack(self.length(), 1)

    def _shrank(self, length: int) -> None:
        self._bytes -= length
        if self._head > 2 * _LEAST_ROOM + self.length():
            del self._cells[: self._head]
            self._head = 0
        if not self._compact:
            self._compact = self._fits_listpack(self.length(), 2)

    def _fits_listpack(self, count: int, times: int) -> bool:
        """Whether `count` elements of the present total length would fit `times` over."""
        limit = MAX_LISTPACK_SIZE.value
        size = _LISTPACK_HEADER + self._bytes + count * _LISTPACK_ENTRY_OVERHEAD
        if limit >= 0:
            return count * times <= max(limit, 1) and size <= _COUNTED_LISTPACK_BYTES
        return size * times <= 2048 << min(-limit, 5)


def list_of(elements: list[bytes]) -> List:
    """Takes the list over."""
    value = List()
    value._cells = elements
    value._grew(total_length(elements))
    return value


def _search(cells: list[bytes], element: bytes, start: int, stop: int, limit: int) -> list[int]:
    found: list[int] = []
    try:
        while len(found) < limit:
            start = cells.index(element, start, stop) + 1
            found.append(start - 1)
    except ValueError:
        pass
    return found
