"""Lua's expressions as Python source, which calls the helpers in operations.py and runtime.py.

nil is None, a number a float, a string bytes, and a table a list or a dict. No text of the script
reaches the source except through `repr`. `t` holds a value that is needed twice in a row.
"""

import math
import operator
from dataclasses import dataclass
from enum import Enum, auto

from kvserver.scripting.translation.tokens import Untranslatable

_FOLDED = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "^": math.pow,
}


class Kind(Enum):
    NUMBER = auto()
    STRING = auto()
    BOOLEAN = auto()
    ANY = auto()


@dataclass(frozen=True)
class Value:
    code: str
    kind: Kind = Kind.ANY
    constant: float | bytes | None = None
    results: str = ""
    """For a call that may have none or several: the tuple of them all."""
    shortcut: str = ""
    """A quicker way to `number`."""
    final_truth: bool | None = None
    """If its last operand is a constant: whether that is true."""

    @property
    def condition(self) -> str:
        if self.kind is Kind.BOOLEAN:
            return self.code
        return f"((t := {self.code}) is not None and t is not False)"

    @property
    def number(self) -> str:
        """As arithmetic takes it, from a string too."""
        return self.shortcut or self._as_number("to_number(t)")

    @property
    def comparable(self) -> str:
        return self._as_number("give_up()")

    @property
    def string(self) -> str:
        if self.kind is Kind.STRING:
            return self.code
        return f"(t if type(t := {self.code}) is bytes else to_string(t))"

    def _as_number(self, otherwise: str) -> str:
        if self.kind is Kind.NUMBER:
            return self.code
        return f"(t if type(t := {self.code}) is float else {otherwise})"


NIL = Value("None", final_truth=False)
FALSE = Value("False", Kind.BOOLEAN, final_truth=False)
TRUE = Value("True", Kind.BOOLEAN, final_truth=True)


def literal(constant: float | bytes) -> Value:
    if isinstance(constant, bytes):
        return Value(repr(constant), Kind.STRING, constant, final_truth=True)
    # Lua keeps one constant for 0 and -0, so a script that has both sees only the first.
    if repr(constant) in ("-0.0", "nan"):
        raise Untranslatable(f"the constant {constant}")
    return Value(f"({constant!r})", Kind.NUMBER, constant, final_truth=True)


def several(results: str) -> Value:
    return Value(f"({results} or (None,))[0]", results=results)


def array(items: list[Value]) -> Value:
    may_hold_nil = any(item.kind is Kind.ANY for item in items)
    return Value(f"sequence([{spread(items)}])" if may_hold_nil else f"[{spread(items)}]")


def indexed(table: Value, key: Value) -> Value:
    if isinstance(key.constant, bytes):
        field = f"t.get({key.code}) if type(t := {table.code}) is dict"
        return Value(f"({field} else index(t, {key.code}))")
    arguments = f"({table.code}, {key.code})"
    return Value(f"index{arguments}", shortcut=f"number_at{arguments}")


def spread(values: list[Value]) -> str:
    """The items of a list or tuple, in which a final call stands for all of its results."""
    items = [value.code for value in values]
    if values and values[-1].results:
        items[-1] = "*" + values[-1].results
    return "".join(f"{item}, " for item in items)


def exactly(count: int, values: list[Value]) -> str:
    """A tuple, padded with nils or cut short."""
    if values and values[-1].results and len(values) < count:
        given = values[0].results if len(values) == 1 else f"({spread(values)})"
        return f"({given} + {(None,) * count})[:{count}]"
    padded = values + [NIL] * (count - len(values))
    items = "".join(f"{value.code}, " for value in padded)
    return f"({items})" if len(padded) == count else f"({items})[:{count}]"


def unary(symbol: str, operand: Value) -> Value:
    if symbol == "not":
        truth = None if operand.final_truth is None else not operand.final_truth
        return Value(f"(not {operand.condition})", Kind.BOOLEAN, final_truth=truth)
    if symbol == "#":
        return Value(f"length({operand.code})", Kind.NUMBER)
    if isinstance(operand.constant, float):
        return literal(-operand.constant)
    return Value(f"(-{operand.number})", Kind.NUMBER)


def binary(symbol: str, left: Value, right: Value) -> Value:
    if symbol in ("and", "or"):
        return _logical(symbol, left, right)
    if symbol in ("==", "~="):
        equal = _equal(left, right)
        return equal if symbol == "==" else unary("not", equal)
    if symbol in ("<", "<=", ">", ">="):
        return Value(f"({left.comparable} {symbol} {right.comparable})", Kind.BOOLEAN)
    if symbol == "..":
        return Value(f"charged({left.string} + {right.string})", Kind.STRING)
    return _arithmetic(symbol, left, right)


def _logical(symbol: str, left: Value, right: Value) -> Value:
    # Lua may fold `nil or 0` to a constant, and then a -0 would get past `literal`.
    if isinstance(right.constant, float) and left.final_truth is (symbol == "and"):
        raise Untranslatable(f"{symbol} between these constants")
    if left.kind is Kind.BOOLEAN:
        code = f"({left.code} {symbol} {right.code})"
    elif symbol == "and":
        code = f"({right.code} if {left.condition} else t)"
    else:
        code = f"(t if {left.condition} else {right.code})"
    kind = left.kind if left.kind is right.kind else Kind.ANY
    return Value(code, kind, final_truth=right.final_truth)


def _equal(left: Value, right: Value) -> Value:
    if left.kind is Kind.ANY and isinstance(right.constant, float):
        return Value(f"((t := {left.code}) == {right.code} and type(t) is float)", Kind.BOOLEAN)
    # Elsewhere Python would find that False is 0, or compare tables by their contents.
    is_plain = Kind.STRING in (left.kind, right.kind) or left.kind is right.kind is not Kind.ANY
    code = f"({left.code} == {right.code})" if is_plain else f"equal({left.code}, {right.code})"
    return Value(code, Kind.BOOLEAN)


def _arithmetic(symbol: str, left: Value, right: Value) -> Value:
    if isinstance(left.constant, float) and isinstance(right.constant, float):
        try:
            return literal(_FOLDED[symbol](left.constant, right.constant))
        except (KeyError, ArithmeticError, ValueError):
            raise Untranslatable(f"{symbol} of these constants") from None
    if symbol == "^":
        raise Untranslatable("^ of a variable")
    if symbol == "%":
        return Value(f"modulo({left.number}, {right.number})", Kind.NUMBER)
    return Value(f"({left.number} {symbol} {right.number})", Kind.NUMBER)
