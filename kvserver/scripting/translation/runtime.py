"""Runs a translated script, within an allowance that bounds both its time and its memory."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Final

from kvserver.resp.errors import CommandError
from kvserver.resp.numbers import format_float
from kvserver.resp.replies import OK, Reply
from kvserver.scripting.conversion import MakeTable, reply_to_lua, scalar_to_reply
from kvserver.scripting.execution import Execution, Translation
from kvserver.scripting.translation import operations
from kvserver.scripting.translation.operations import GiveUp, Matches, whole

# In bytes of strings. Nothing can interrupt a run, and its calls must not fill Python's stack.
_ALLOWANCE: Final = 2**20
_STEP_COST: Final = _ALLOWANCE // 256
_COMMAND_COST: Final = 256
_ITEM_COST: Final = 64
# Lua is the faster at mere computing.
_STEPS_PER_COMMAND: Final = 24

_OPERATIONS: Final = """ceil digits equal finite floor give_up greater index length lesser
    modulo next_match number_at sequence to_number to_string tonumber"""
_METHODS: Final = "c_string call charged count gmatch match step substring unpack"

_regex: Final[Callable[[bytes], re.Pattern[bytes]]] = lru_cache(maxsize=1024)(re.compile)


class Runtime:
    def __init__(self, execution: Execution) -> None:
        self.replies: list[Reply] = []
        """Of the commands that the current run has called."""
        self._execution = execution
        self._allowance = 0
        self._steps_left = 0
        self._make_table: MakeTable = self._table
        self._globals: dict[str, object] = {"__builtins__": {}, "inf": math.inf}
        self._globals.update(bytes=bytes, dict=dict, float=float, type=type)
        self._globals.update({name: getattr(operations, name) for name in _OPERATIONS.split()})
        self._globals.update({name: getattr(self, name) for name in _METHODS.split()})

    def load(self, source: str) -> Translation:
        defined: dict[str, Translation] = {}
        exec(source, self._globals, defined)
        return defined["script"]

    def run(self, translation: Translation, args: list[bytes], key_count: int, size: int) -> Reply:
        """`args` is the whole request, of `size` bytes. Raises GiveUp."""
        self.replies.clear()
        self._allowance = _ALLOWANCE
        self._steps_left = _STEPS_PER_COMMAND
        self._spend(size)
        try:
            results = translation(args[3 : 3 + key_count], args[3 + key_count :])
        except ZeroDivisionError:
            raise GiveUp from None
        return _to_reply(results[0] if results else None)

    def call(self, values: list[object]) -> object:
        if not values:
            raise GiveUp
        self._spend(_COMMAND_COST)
        self._steps_left = _STEPS_PER_COMMAND
        args = [value if isinstance(value, bytes) else _to_argument(value) for value in values]
        reply = self._execution.call(args)
        self.replies.append(reply)
        if isinstance(reply, bytes):
            return self.charged(reply)
        if isinstance(reply, int):
            return float(reply)
        if isinstance(reply, CommandError):
            raise GiveUp
        return self._received(reply_to_lua(self._make_table, reply, False))

    def step(self) -> None:
        """A turn of a loop, or a call of one of the script's functions."""
        self._spend(_STEP_COST)
        self._steps_left -= 1
        if self._steps_left < 0:
            raise GiveUp

    def count(self, start: float, limit: float, stride: float) -> list[float]:
        """The values of a `for` loop, with the rounding of Lua's own."""
        values = []
        value = start - stride + stride
        while value <= limit if stride > 0 else limit <= value:
            self._spend(_ITEM_COST)
            values.append(value)
            value += stride
        return values

    def charged(self, text: bytes) -> bytes:
        self._spend(len(text))
        return text

    def c_string(self, text: bytes) -> bytes:
        """For `%s`. Charged ahead of the result, which could be hundreds of times as long."""
        if b"\0" in text:
            raise GiveUp
        return self.charged(text)

    def substring(self, text: bytes, first: float, last: float) -> bytes:
        start, end = whole(first), whole(last)
        if end < 0:
            end = max(len(text) + end + 1, 0)
        return self.charged(text[start - 1 if start > 0 else start : end])

    def match(self, text: bytes, regex: bytes) -> object:
        self._spend(len(text) * len(regex))
        found = _regex(regex).search(text)
        return (None,) if found is None else found.groups()

    def gmatch(self, text: bytes, regex: bytes) -> Matches:
        self._spend(len(text) * len(regex) * _ITEM_COST)
        return Matches(_regex(regex).findall(text))

    def unpack(self, table: object, start: float) -> object:
        position = whole(start)
        if not isinstance(table, list) or position < 1 or position > len(table) + 1:
            raise GiveUp
        # Costed so that this gives up long before Lua's stack would be full.
        self._spend(len(table) * _COMMAND_COST)
        return tuple(table[position - 1 :])

    def _table(self, items: object) -> object:
        if not isinstance(items, list):
            return items
        self._spend(len(items) * _ITEM_COST)
        return [self._received(item) for item in items]

    def _received(self, value: object) -> object:
        if isinstance(value, bytes):
            return self.charged(value)
        return float(value) if isinstance(value, int) and not isinstance(value, bool) else value

    def _spend(self, cost: int) -> None:
        self._allowance -= cost
        if self._allowance < 0:
            raise GiveUp


def _to_argument(value: object) -> bytes:
    if not isinstance(value, float):
        raise GiveUp
    return format_float(value + 0.0)  # lupa has no negative zero either


def _to_reply(result: object) -> Reply:
    if isinstance(result, list):
        return [_to_scalar(item) for item in result]
    return OK if isinstance(result, dict) and result == {b"ok": b"OK"} else _to_scalar(result)


def _to_scalar(value: object) -> Reply:
    if isinstance(value, float):
        return whole(value)
    if isinstance(value, (bytes, bool)) or value is None:
        return scalar_to_reply(value, False)
    raise GiveUp
