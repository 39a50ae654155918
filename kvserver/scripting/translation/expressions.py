"""Reads Lua's expressions."""

from dataclasses import replace

from kvserver.scripting.translation.library import Function, Module
from kvserver.scripting.translation.scopes import Operand, Scopes
from kvserver.scripting.translation.tokens import Tokens, Untranslatable, unquote
from kvserver.scripting.translation.values import (
    FALSE,
    NIL,
    TRUE,
    Value,
    array,
    binary,
    indexed,
    literal,
    several,
    unary,
)

_LOOSEST_FIRST = ["or", "and", "< > <= >= ~= ==", "..", "+ -", "* / %", "", "^"]
_PRECEDENCE = {
    symbol: level for level, symbols in enumerate(_LOOSEST_FIRST) for symbol in symbols.split()
}
_UNARY = _LOOSEST_FIRST.index("")
_RIGHT_ASSOCIATIVE = ("..", "^")
_KEYWORDS = {"nil": NIL, "true": TRUE, "false": FALSE}


class Expressions:
    def __init__(self, tokens: Tokens, scopes: Scopes) -> None:
        self.script_calls = 0
        """How many calls of the script's own functions have been read."""
        self._tokens = tokens
        self._scopes = scopes

    def value(self) -> Value:
        return as_value(self.operand())

    def values(self) -> list[Value]:
        return [as_value(operand) for operand in self.operands()]

    def operands(self) -> list[Operand]:
        operands = [self.operand()]
        while self._tokens.accept(","):
            operands.append(self.operand())
        return operands

    def operand(self) -> Operand:
        calls, reads = self.script_calls, self._scopes.shared_reads
        operand = self._operation(0)
        # In `a + f()`, Lua reads a local `a` after the call, and Python before it.
        if calls != self.script_calls and reads != self._scopes.shared_reads:
            raise Untranslatable("a call beside a variable that a function assigns to")
        return operand

    def _operation(self, loosest: int) -> Operand:
        tokens = self._tokens
        left: Operand
        if tokens.peek() in ("not", "-", "#"):
            left = unary(tokens.take(), as_value(self._operation(_UNARY)))
        else:
            left = self._simple()
        while (level := _PRECEDENCE.get(tokens.peek(), -1)) >= loosest:
            symbol = tokens.take()
            right = self._operation(level + (symbol not in _RIGHT_ASSOCIATIVE))
            left = binary(symbol, as_value(left), as_value(right))
        return left

    def _simple(self) -> Operand:
        token = self._tokens.take()
        if token in _KEYWORDS:
            return _KEYWORDS[token]
        if token[0].isdigit():
            return literal(float(token))
        if token[0] in "'\"":
            return literal(unquote(token))
        if token == "{":
            return self._table()
        if token != "(":
            return self._with_suffixes(self._scopes.read(token))
        inner = self.value()
        self._tokens.expect(")")
        return self._with_suffixes(replace(inner, results=""))

    def _with_suffixes(self, operand: Operand) -> Operand:
        tokens = self._tokens
        while True:
            if tokens.accept("."):
                operand = _member(operand, tokens.take())
                if isinstance(operand, Value) and tokens.peek() == "(":
                    raise Untranslatable("a call of a field")
            elif tokens.accept("["):
                operand = indexed(as_value(operand), self.value())
                tokens.expect("]")
            elif tokens.accept("("):
                operand = _call(operand, [] if tokens.peek() == ")" else self.values())
                tokens.expect(")")
            elif tokens.peek()[0] in "{'\"":
                raise Untranslatable("a call without parentheses")
            else:
                return operand

    def _table(self) -> Value:
        tokens = self._tokens
        items: list[Value] = []
        fields = ""
        while not tokens.accept("}"):
            if tokens.peek(1) == "=":
                name, _ = tokens.take(), tokens.take()
                fields += f"{name.encode()!r}: {self.value().code}, "
            else:
                items.append(self.value())
            if tokens.peek() in (",", ";"):
                tokens.take()
            elif tokens.peek() != "}":
                raise Untranslatable(ascii(tokens.peek()))
        if items and fields:
            raise Untranslatable("a table with both items and fields")
        return Value(f"{{{fields}}}") if fields else array(items)


def as_value(operand: Operand) -> Value:
    if not isinstance(operand, Value):
        raise Untranslatable("a function or library used as a value")
    return operand


def _member(operand: Operand, name: str) -> Operand:
    if not isinstance(operand, Module):
        return indexed(as_value(operand), literal(name.encode()))
    if name not in operand.members:
        raise Untranslatable(ascii(name))
    return operand.members[name]


def _call(callee: Operand, arguments: list[Value]) -> Value:
    if isinstance(callee, Function):
        return callee.call(arguments)
    if arguments:
        raise Untranslatable("a call of a value")
    return several(f"next_match({as_value(callee).code})")
