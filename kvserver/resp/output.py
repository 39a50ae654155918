"""Bytes on their way to a socket or a file."""

from typing import Final

from librt.strings import BytesWriter

LARGE: Final = 128 * 1024
_KEPT_CAPACITY: Final = 64 * 1024


class Output:
    """Small pieces gather in `tail`. A large one is not copied, but leaves as a part of its own."""

    def __init__(self) -> None:
        self.tail = BytesWriter()
        self._parts: list[bytes] = []
        self._parts_size = 0

    @property
    def size(self) -> int:
        return self._parts_size + len(self.tail)

    def write(self, data: bytes) -> None:
        if len(data) < LARGE:
            self.tail.write(data)
        else:
            self._seal_tail()
            self._parts.append(data)
            self._parts_size += len(data)

    def take(self) -> list[bytes]:
        self._seal_tail()
        parts, self._parts = self._parts, []
        self._parts_size = 0
        return parts

    def take_joined(self) -> bytes:
        return b"".join(self.take())

    def _seal_tail(self) -> None:
        if size := len(self.tail):
            self._parts.append(self.tail.getvalue())
            self._parts_size += size
            if size > _KEPT_CAPACITY:
                self.tail = BytesWriter()  # A writer never gives its capacity back.
            else:
                self.tail.truncate(0)
