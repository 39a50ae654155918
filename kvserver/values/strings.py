"""Strings are bare `bytes` until a command edits one in place."""

import sys
from typing import Final

from kvserver.config.settings import Size
from kvserver.resp.errors import WRONG_TYPE, CommandError
from kvserver.resp.numbers import parse_int
from kvserver.values.base import Value

MAX_BULK_LENGTH: Final = Size(
    "proto-max-bulk-len", 512 * 2**20, "The longest argument, and the longest string.", low=2**20
)

_EMBSTR_MAX: Final = 44
_OWN_MEMORY: Final = 80


class EditableString(Value):
    def __init__(self, data: bytearray) -> None:
        super().__init__()
        self.data = data

    def type_name(self) -> str:
        return "string"

    def encoding(self) -> str:
        return "raw"

    def length(self) -> int:
        return len(self.data)

    def memory(self) -> int:
        return _OWN_MEMORY + sys.getsizeof(self.data)

    def copy(self) -> "EditableString":
        return EditableString(self.data.copy())

    def is_gone(self) -> bool:
        return False

    def grow_to(self, length: int) -> None:
        """Pad with zeros."""
        if length > len(self.data):
            self.data.extend(bytes(length - len(self.data)))


def string_contents(value: bytes | Value) -> bytes | bytearray:
    """A string's bytes, without a copy."""
    if isinstance(value, bytes):
        return value
    if isinstance(value, EditableString):
        return value.data
    raise CommandError(WRONG_TYPE)


def check_string_length(length: int) -> None:
    if length > MAX_BULK_LENGTH.value:
        raise CommandError("ERR string exceeds maximum allowed size (proto-max-bulk-len)")


def type_name_of(value: bytes | Value) -> str:
    return "string" if isinstance(value, bytes) else value.type_name()


def encoding_of(value: bytes | Value) -> str:
    if not isinstance(value, bytes):
        return value.encoding()
    if parse_int(value) is not None:
        return "int"
    return "embstr" if len(value) <= _EMBSTR_MAX else "raw"
