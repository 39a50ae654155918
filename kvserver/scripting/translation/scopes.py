"""What each name means at a point in a script."""

from collections import ChainMap
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from kvserver.scripting.translation.library import GLOBALS, Function, Module
from kvserver.scripting.translation.tokens import Untranslatable
from kvserver.scripting.translation.values import Kind, Value

Operand = Value | Function | Module


@dataclass
class Assignments:
    """What later lines do to variables. One pass over a script learns it for the next."""

    mixed: set[str] = field(default_factory=set)
    """Those that are given a value of another kind than their first."""
    shared: set[str] = field(default_factory=set)
    """Those that an inner function assigns to."""


@dataclass(frozen=True)
class _Variable:
    name: str
    kind: Kind
    depth: int


class Scopes:
    def __init__(self, assignments: Assignments) -> None:
        self.shared_reads = 0
        self._assignments = assignments
        self._names = ChainMap[str, Operand | _Variable](dict(GLOBALS))
        self._nonlocals: list[set[str]] = [set()]
        self._count = 0

    @contextmanager
    def block(self) -> Iterator[None]:
        self._names = self._names.new_child()
        yield
        self._names = self._names.parents

    @contextmanager
    def function(self) -> Iterator[set[str]]:
        """Gathers the outer variables that the function assigns to."""
        self._nonlocals.append(set())
        with self.block():
            yield self._nonlocals[-1]
        self._nonlocals.pop()

    def new_name(self) -> str:
        self._count += 1
        return f"v{self._count}"

    def declare(self, name: str, kind: Kind = Kind.ANY) -> str:
        variable = self._names[name] = _Variable(self.new_name(), kind, len(self._nonlocals))
        return variable.name

    def alias(self, name: str, meaning: Function | Module) -> None:
        self._names[name] = meaning

    def read(self, name: str) -> Operand:
        meaning = self._names.get(name)
        if meaning is None:
            raise Untranslatable(ascii(name))
        if not isinstance(meaning, _Variable):
            return meaning
        self.shared_reads += meaning.name in self._assignments.shared
        is_mixed = meaning.name in self._assignments.mixed
        return Value(meaning.name, Kind.ANY if is_mixed else meaning.kind)

    def assign(self, name: str, kind: Kind) -> str:
        variable = self._names.get(name)
        if not isinstance(variable, _Variable):
            raise Untranslatable(f"an assignment to {name!a}")
        if variable.kind not in (kind, Kind.ANY):
            self._assignments.mixed.add(variable.name)
        if variable.depth < len(self._nonlocals):
            self._assignments.shared.add(variable.name)
            self._nonlocals[-1].add(variable.name)
        return variable.name
