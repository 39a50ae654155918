"""Lua's operations on the usual values, for translated scripts. On any others they give up."""

import math
import re
from typing import Final, NoReturn

from kvserver.resp.numbers import parse_int

EXACT: Final = 2.0**52
"""Whole numbers below it, and their sums, are the same as floats and as integers."""

_DECIMAL: Final = re.compile(rb"-?\d{1,30}(?:\.\d{1,30})?(?:e[-+]?\d{1,2})?")


class GiveUp(Exception):
    """Lua must run the script."""


class Matches:
    """What `string.gmatch` returns."""

    def __init__(self, found: list[object]) -> None:
        self.found = found
        self.taken = 0


def give_up() -> NoReturn:
    raise GiveUp


def to_number(value: object) -> float:
    if not isinstance(value, bytes):
        raise GiveUp
    integer = parse_int(value)
    if integer is not None:
        return float(integer)
    if _DECIMAL.fullmatch(value) is None:
        raise GiveUp
    return float(value)


def tonumber(value: object) -> object:
    if isinstance(value, bytes):
        return to_number(value)
    return value if isinstance(value, float) else None


def to_string(value: object) -> bytes:
    if not isinstance(value, float):
        raise GiveUp
    return b"%.14g" % finite(value)


def finite(number: float) -> float:
    if not abs(number) < math.inf:
        raise GiveUp
    return number


def whole(number: float) -> int:
    if not abs(number) < EXACT:
        raise GiveUp
    return int(number)


def digits(number: float) -> bytes:
    return b"%d" % whole(number)


def equal(left: object, right: object) -> bool:
    if isinstance(left, float):
        return isinstance(right, float) and left == right
    if isinstance(left, bytes):
        return isinstance(right, bytes) and left == right
    return left is right


def modulo(left: float, right: float) -> float:
    """Of fractions, Lua's depends on whether the C compiler fused two operations."""
    dividend, divisor = whole(left), whole(right)
    if dividend != left or divisor != right or divisor == 0:
        raise GiveUp
    return float(dividend % divisor)


def floor(number: float) -> float:
    return math.copysign(float(math.floor(number)), number) if abs(number) < EXACT else number


def ceil(number: float) -> float:
    return -floor(-number)


def greater(first: float, second: float) -> float:
    return second if second > first else first


def lesser(first: float, second: float) -> float:
    return second if second < first else first


def index(table: object, key: object) -> object:
    if isinstance(table, list):
        return _item(table, key) if isinstance(key, float) else None
    if not isinstance(table, dict):
        raise GiveUp
    return table.get(key) if isinstance(key, bytes) else None


def _item(items: list[object], key: float) -> object:
    position = whole(key)
    return items[position - 1] if 0 < position <= len(items) and float(position) == key else None


def number_at(table: object, key: object) -> float:
    value = index(table, key)
    return value if isinstance(value, float) else to_number(value)


def length(value: object) -> float:
    if not isinstance(value, (bytes, list)):
        raise GiveUp
    return float(len(value))


def sequence(items: list[object]) -> list[object]:
    """Where a table has a hole, its length depends on how Lua laid it out. So none may have one."""
    for item in items:
        if item is None:
            raise GiveUp
    return items


def next_match(matches: object) -> object:
    if not isinstance(matches, Matches):
        raise GiveUp
    if matches.taken == len(matches.found):
        return ()
    captures = matches.found[matches.taken]
    matches.taken += 1
    return (captures,) if isinstance(captures, bytes) else captures
