"""Reads a script's statements, and writes the Python function that does the same."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy

from kvserver.scripting.translation.expressions import Expressions, as_value
from kvserver.scripting.translation.library import Function
from kvserver.scripting.translation.scopes import Assignments, Scopes
from kvserver.scripting.translation.tokens import END, Tokens, Untranslatable
from kvserver.scripting.translation.values import Kind, Value, exactly, literal, several, spread

_BLOCK_ENDS = ("end", "else", "elseif", END)
_MAX_PASSES = 4
_MAX_LENGTH = 2**16  # bounds the time to compile, the memory to keep, and the work in one step


def to_python(script: bytes) -> str:
    """The source of `script(KEYS, ARGV)`. Like every function in it, it returns a tuple."""
    tokens = Tokens(script)
    assignments = Assignments()
    for _ in range(_MAX_PASSES):
        assumed = deepcopy(assignments)
        tokens.position = 0
        source = _Statements(tokens, Scopes(assignments)).script()
        if len(source) > _MAX_LENGTH:
            raise Untranslatable("a long translation")
        if assignments == assumed:
            return source
    raise Untranslatable("a long chain of variables that change their kind")


class _Statements:
    def __init__(self, tokens: Tokens, scopes: Scopes) -> None:
        self._tokens = tokens
        self._scopes = scopes
        self._expressions = Expressions(tokens, scopes)
        self._lines: list[str] = []
        self._indent = ""
        self._by_keyword = {
            "break": lambda: self._write("break"),
            "for": self._for,
            "if": self._if,
            "local": self._local,
            "return": self._return,
            "while": self._while,
        }

    def script(self) -> str:
        with self._suite("def script(KEYS, ARGV)"):
            self._block()
            self._write("return ()")
        self._tokens.expect(END)
        return "\n".join(self._lines)

    def _write(self, line: str) -> None:
        self._lines.append(self._indent + line)

    @contextmanager
    def _suite(self, header: str) -> Iterator[None]:
        self._write(f"{header}:")
        self._indent += " "
        self._write("pass")
        with self._scopes.block():
            yield
        self._indent = self._indent[:-1]

    def _block(self) -> None:
        tokens = self._tokens
        while tokens.peek() not in _BLOCK_ENDS:
            if tokens.peek() in self._by_keyword:
                self._by_keyword[tokens.take()]()
            elif tokens.peek(1) in ("=", ","):
                self._assignment()
            else:
                call = self._expressions.value()
                self._write(call.results or call.code)
            tokens.accept(";")

    def _if(self) -> None:
        self._branch("if")
        while self._tokens.accept("elseif"):
            self._branch("elif")
        if self._tokens.accept("else"):
            with self._suite("else"):
                self._block()
        self._tokens.expect("end")

    def _branch(self, keyword: str) -> None:
        with self._suite(f"{keyword} {self._expressions.value().condition}"):
            self._tokens.expect("then")
            self._block()

    def _while(self) -> None:
        with self._suite(f"while {self._expressions.value().condition}"):
            self._loop_body()

    def _for(self) -> None:
        name = self._tokens.take()
        self._tokens.expect("=")
        start, limit, stride, *_ = *self._expressions.values(), literal(1.0)
        with self._scopes.block():
            counter = self._scopes.declare(name, Kind.NUMBER)
            bounds = f"{start.number}, {limit.number}, {stride.number}"
            with self._suite(f"for {counter} in count({bounds})"):
                self._loop_body()

    def _loop_body(self) -> None:
        self._tokens.expect("do")
        self._write("step()")
        self._block()
        self._tokens.expect("end")

    def _return(self) -> None:
        is_bare = self._tokens.peek() in (*_BLOCK_ENDS, ";")
        self._write(f"return ({spread([] if is_bare else self._expressions.values())})")

    def _local(self) -> None:
        if self._tokens.accept("function"):
            self._function()
            return
        names = self._tokens.names()
        operands = self._expressions.operands() if self._tokens.accept("=") else []
        if len(operands) != len(names):
            values = [as_value(operand) for operand in operands]
            self._store([self._scopes.declare(name) for name in names], values)
            return
        targets, values = [], []
        for name, operand in zip(names, operands, strict=True):
            if isinstance(operand, Value):
                targets.append(self._scopes.declare(name, operand.kind))
                values.append(operand)
            else:
                self._scopes.alias(name, operand)
        self._store(targets, values)

    def _assignment(self) -> None:
        names = self._tokens.names()
        self._tokens.expect("=")
        values = self._expressions.values()
        if len(set(names)) != len(names):
            raise Untranslatable("one variable assigned twice at once")
        kinds = [value.kind for value in values] + [Kind.ANY] * len(names)
        self._store(list(map(self._scopes.assign, names, kinds)), values)

    def _store(self, targets: list[str], values: list[Value]) -> None:
        if len(targets) == len(values) == 1:
            self._write(f"{targets[0]} = {values[0].code}")
        else:
            self._write(f"[{', '.join(targets)}] = {exactly(len(targets), values)}")

    def _function(self) -> None:
        """It is only ever called by name, so it cannot outlive the variables that it sees."""
        tokens, scopes = self._tokens, self._scopes
        lua_name, name = tokens.take(), scopes.new_name()
        tokens.expect("(")
        parameters = [] if tokens.peek() == ")" else tokens.names()
        tokens.expect(")")

        def call(arguments: list[Value]) -> Value:
            self._expressions.script_calls += 1
            if len(arguments) == len(parameters):
                return several(f"{name}({', '.join(each.code for each in arguments)})")
            return several(f"{name}(*{exactly(len(parameters), arguments)})")

        scopes.alias(lua_name, Function(call))
        with scopes.function() as nonlocals:
            signature = f"def {name}({', '.join(map(scopes.declare, parameters))})"
            with self._suite(signature):
                top = len(self._lines)
                self._write("step()")
                self._block()
                self._write("return ()")
                self._lines[top:top] = [f"{self._indent}nonlocal {each}" for each in nonlocals]
        tokens.expect("end")
