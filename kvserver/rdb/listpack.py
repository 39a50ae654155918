"""The listpack: how Redis 7 packs small collections and the nodes of lists and streams.

A header gives the size and the number of elements. Each element is an encoding byte, its data,
and its own size again, for reading backwards. 0xFF ends it.
"""

from typing import Final

from librt.strings import BytesWriter, read_u16_le, read_u32_le

from kvserver.rdb.format import RdbError
from kvserver.resp.numbers import parse_int

_HEADER: Final = 6
_UNCOUNTED: Final = 0xFFFF
_SHORT_STRING: Final = 0x80
_SHORT_INTEGER: Final = 0xC0
_MEDIUM_STRING: Final = 0xE0
_LONG_STRING: Final = 0xF0
_END: Final = 0xFF
_INTEGER_WIDTHS: Final = {0xF1: 2, 0xF2: 3, 0xF3: 4, 0xF4: 8}
_DAMAGED: Final = "a listpack is damaged"


def unpack_listpack(data: bytes) -> list[bytes]:
    """The elements, with integers in decimal."""
    end = len(data) - 1
    if end < _HEADER or read_u32_le(data, 0) != len(data) or data[end] != _END:
        raise RdbError(_DAMAGED)
    elements: list[bytes] = []
    position = _HEADER
    while position < end:
        size = _unpack_element(data, position, elements)
        position += size + _back_length_size(size)
    count = int(read_u16_le(data, 4))
    if position != end or count not in (len(elements), _UNCOUNTED):
        raise RdbError(_DAMAGED)
    return elements


def to_number(element: bytes) -> int:
    number = parse_int(element)
    if number is None:
        raise RdbError("a listpack has a string where a number belongs")
    return number


def _unpack_element(data: bytes, position: int, elements: list[bytes]) -> int:
    """Returns the size that the element claims, which the caller checks."""
    first = data[position]
    if first < _SHORT_STRING:
        elements.append(b"%d" % first)
        return 1
    if first < _SHORT_INTEGER:
        header, length = 1, first - _SHORT_STRING
    elif first < _MEDIUM_STRING:
        number = (first - _SHORT_INTEGER) << 8 | data[position + 1]
        elements.append(b"%d" % (number if number < 1 << 12 else number - (1 << 13)))
        return 2
    elif first < _LONG_STRING:
        header, length = 2, (first - _MEDIUM_STRING) << 8 | data[position + 1]
    elif first == _LONG_STRING:
        header, length = 5, int.from_bytes(data[position + 1 : position + 5], "little")
    elif first in _INTEGER_WIDTHS:
        size = 1 + _INTEGER_WIDTHS[first]
        digits = data[position + 1 : position + size]
        elements.append(b"%d" % int.from_bytes(digits, "little", signed=True))
        return size
    else:
        raise RdbError(_DAMAGED)
    elements.append(data[position + header : position + header + length])
    return header + length


def _back_length_size(size: int) -> int:
    # Seven bits to a byte, save that Redis takes the next size up one early.
    if size <= 127:
        return 1
    return 2 if size < 2**14 - 1 else 3 if size < 2**21 - 1 else 4 if size < 2**28 - 1 else 5


class ListpackBuilder:
    def __init__(self) -> None:
        self._out = BytesWriter()
        self._count = 0

    @property
    def size(self) -> int:
        return _HEADER + len(self._out) + 1

    def integer(self, number: int) -> None:
        if 0 <= number < _SHORT_STRING:
            self._out.append(number)
            self._close_element(1)
            return
        for encoding, width in _INTEGER_WIDTHS.items():
            if number.bit_length() < width * 8 or width == 8:
                self._out.append(encoding)
                self._out.write(number.to_bytes(width, "little", signed=True))
                self._close_element(1 + width)
                return

    def string(self, data: bytes) -> None:
        out = self._out
        start = len(out)
        length = len(data)
        if length < 1 << 6:
            out.append(_SHORT_STRING | length)
        elif length < 1 << 12:
            out.append(_MEDIUM_STRING | length >> 8)
            out.append(length & 0xFF)
        else:
            out.append(_LONG_STRING)
            out.write(length.to_bytes(4, "little"))
        out.write(data)
        self._close_element(len(out) - start)

    def finish(self) -> bytes:
        header = self.size.to_bytes(4, "little") + min(self._count, _UNCOUNTED).to_bytes(
            2, "little"
        )
        self._out.append(_END)
        return header + self._out.getvalue()

    def _close_element(self, size: int) -> None:
        shift = (_back_length_size(size) - 1) * 7
        self._out.append(size >> shift)
        while shift:
            shift -= 7
            self._out.append(size >> shift & 0x7F | 0x80)
        self._count += 1
