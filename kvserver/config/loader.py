"""Reads redis.conf files, and flags in redis-server's syntax."""

import difflib
import glob
import sys
from pathlib import Path

from kvserver.config.settings import SETTINGS, ConfigError, split_line

MAX_INCLUDE_DEPTH = 16


def load_arguments(arguments: list[str]) -> Path | None:
    """Apply `[file] [--directive value…]…`, and return the file's path. `-` is standard input."""
    path = None
    if arguments and not arguments[0].startswith("--"):
        if arguments[0] == "-":
            _load_lines(sys.stdin.read(), "standard input", depth=0)
        else:
            path = Path(arguments[0]).resolve()
            _load_file(path, depth=0)
        arguments = arguments[1:]
    for name, *values in _group_flags(arguments):
        try:
            # `--save` alone means `--save ""`.
            _apply(name, values or [""], depth=0)
        except ConfigError as error:
            raise ConfigError(f"--{name}: {error}") from None
    return path


def _group_flags(arguments: list[str]) -> list[list[str]]:
    flags: list[list[str]] = []
    for argument in arguments:
        if argument.startswith("--") and len(argument) > 2:
            name, equals, value = argument[2:].partition("=")
            flags.append([name, value] if equals and " " not in name else split_line(argument[2:]))
        elif flags:
            flags[-1].append(argument)
        else:
            raise ConfigError(f"expected a --directive before {argument!r}")
    return flags


def _load_file(path: Path, depth: int) -> None:
    try:
        text = path.read_text(encoding="utf-8-sig", errors="surrogateescape")
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    _load_lines(text, str(path), depth)


def _load_lines(text: str, source: str, depth: int) -> None:
    if "\0" in text:
        raise ConfigError(f"{source} holds NUL bytes: save it as UTF-8 text")
    for number, line in enumerate(text.split("\n"), start=1):
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        try:
            name, *values = split_line(line)
            _apply(name, values, depth)
        except ConfigError as error:
            # The rest of the line may be a password.
            raise ConfigError(f"{source}, line {number} ({line.split()[0]!r}): {error}") from None


def _apply(name: str, values: list[str], depth: int) -> None:
    name = name.lower()
    if name == "include":
        _include(values, depth + 1)
    elif setting := SETTINGS.get(name):
        setting.load(values)
        setting.configured = True
    else:
        guesses = difflib.get_close_matches(name, SETTINGS, n=1)
        raise ConfigError("unknown directive" + "".join(f"; did you mean {g}?" for g in guesses))


def _include(values: list[str], depth: int) -> None:
    if len(values) != 1:
        raise ConfigError("wrong number of arguments")
    if depth > MAX_INCLUDE_DEPTH:
        raise ConfigError(f"includes are nested more than {MAX_INCLUDE_DEPTH} deep")
    pattern = values[0]
    for name in sorted(glob.glob(pattern)) if glob.escape(pattern) != pattern else [pattern]:
        _load_file(Path(name), depth)
