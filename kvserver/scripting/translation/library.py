"""The globals that a translated script may use."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kvserver.scripting.translation.tokens import Untranslatable
from kvserver.scripting.translation.values import Kind, Value, literal, several, spread

_FORMAT = re.compile(rb"(?:[^%\0]|%[ds]|%\.\d\d?[fg])*+")
_DIRECTIVE = re.compile(rb"%[.\d]*(.)")

# A sequence of single characters, each perhaps repeated. Captures do not nest.
_ITEM = rb"(?:[\w !\"#&',/:;<=>@`~.]|%[dsS]|%[-.+*?^$()%\[\]])[*+?]?"
_PATTERN = re.compile(rb"\^?(?:%b|\((?:%b)++\))*+\$?" % (_ITEM, _ITEM))
# `gmatch` finds every match at once, also those that Lua never seeks, so it must not backtrack far.
_WORD = rb"(?:%[dS][*+]|\(%[dS][*+]\))"
_WORDS = re.compile(rb"%b(?: %b)*+" % (_WORD, _WORD))
_MAX_PATTERN = 96  # too short for more than the 32 captures that Lua allows


@dataclass(frozen=True)
class Module:
    members: dict[str, "Value | Function"]


@dataclass(frozen=True)
class Function:
    """Known before the script runs: it can be called or given a local name, but not passed on."""

    call: Callable[[list[Value]], Value]


def _taking(count: int, arguments: list[Value]) -> list[Value]:
    if len(arguments) != count:
        raise Untranslatable(f"{len(arguments)} arguments where {count} are usual")
    return arguments


def _single(arguments: list[Value]) -> list[Value]:
    if not arguments or arguments[-1].results:
        raise Untranslatable("an unknown number of arguments")
    return arguments


def _call(arguments: list[Value]) -> Value:
    return Value(f"call([{spread(arguments)}])")


def _tonumber(arguments: list[Value]) -> Value:
    (value,) = _taking(1, _single(arguments))
    return Value(f"tonumber({value.code})")


def _unpack(arguments: list[Value]) -> Value:
    table, start = _taking(2, _single(arguments))
    return several(f"unpack({table.code}, {start.number})")


def _rounding(name: str, arguments: list[Value]) -> Value:
    (value,) = _taking(1, arguments)
    return Value(f"{name}({value.number})", Kind.NUMBER)


def _extreme(beats: str, arguments: list[Value]) -> Value:
    first, second = _taking(2, _single(arguments))
    return Value(f"{beats}({first.number}, {second.number})", Kind.NUMBER)


def _sub(arguments: list[Value]) -> Value:
    to_the_end = [literal(-1.0)] if len(arguments) == 2 else []
    text, first, last = _taking(3, _single(arguments) + to_the_end)
    return Value(f"substring({text.string}, {first.number}, {last.number})", Kind.STRING)


def _format(arguments: list[Value]) -> Value:
    layout = _constant(arguments[:1], _FORMAT)
    directives = _DIRECTIVE.findall(layout)
    fields = "".join(
        f"{_field(directive, value)}, "
        for directive, value in zip(
            directives, _taking(len(directives), arguments[1:]), strict=True
        )
    )
    if layout == b"%d":
        return Value(f"digits({arguments[1].number})", Kind.STRING)
    return Value(f"charged({layout.replace(b'%d', b'%b')!r} % ({fields}))", Kind.STRING)


def _field(directive: bytes, value: Value) -> str:
    if directive == b"s":
        return f"c_string({value.string})"
    return f"{'digits' if directive == b'd' else 'finite'}({value.number})"


def _match(arguments: list[Value]) -> Value:
    text, pattern = _taking(2, arguments)
    return several(f"match({text.string}, {_regex(pattern, _PATTERN)!r})")


def _gmatch(arguments: list[Value]) -> Value:
    text, pattern = _taking(2, arguments)
    return Value(f"gmatch({text.string}, {_regex(pattern, _WORDS)!r})")


def _regex(pattern: Value, shape: re.Pattern[bytes]) -> bytes:
    """Within these shapes, little but the escape differs. No capture is a capture of the whole."""
    regex = _constant([pattern], shape)
    if len(regex) > _MAX_PATTERN:
        raise Untranslatable("a long pattern")
    regex = re.sub(rb"%(.)|\$", lambda part: b"\\" + (part[1] or b"Z"), regex)
    return b"(?s)" + (regex if re.compile(regex).groups else b"(%b)" % regex)


def _constant(values: list[Value], shape: re.Pattern[bytes]) -> bytes:
    (value,) = _taking(1, values)
    if not isinstance(value.constant, bytes) or not shape.fullmatch(value.constant):
        raise Untranslatable("a format or pattern that is not a simple constant")
    return value.constant


GLOBALS: dict[str, Value | Function | Module] = {
    "KEYS": Value("KEYS"),
    "ARGV": Value("ARGV"),
    "tonumber": Function(_tonumber),
    "unpack": Function(_unpack),
    # A run gives up at any error, so these two are alike.
    "redis": Module({"call": Function(_call), "pcall": Function(_call)}),
    "math": Module(
        {
            "huge": Value("inf", Kind.NUMBER),
            "floor": Function(partial(_rounding, "floor")),
            "ceil": Function(partial(_rounding, "ceil")),
            "max": Function(partial(_extreme, "greater")),
            "min": Function(partial(_extreme, "lesser")),
        }
    ),
    "string": Module(
        {
            "format": Function(_format),
            "gmatch": Function(_gmatch),
            "match": Function(_match),
            "sub": Function(_sub),
        }
    ),
}
