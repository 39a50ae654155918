"""Splits valid Lua into tokens."""

import re

_TOKEN = re.compile(
    r"""
      \s+ | --\[(=*)\[.*?\]\1\] | --[^\r\n]*
    | (?P<token>
          [A-Za-z_]\w*+
        | \d++ (?:\.\d*+)? (?:[eE][+-]?\d++)? (?![\w.])
        | "(?:[^"\\]|\\[nrt\\"'])*+" | '(?:[^'\\]|\\[nrt\\"'])*+'
        | [=~<>]= | \.\.(?!\.) | \.(?![.\d]) | \[(?![\[=]) | [-+*/%^\#<>=(){}\];,]
    )
    | (?P<other> . )
    """,
    re.VERBOSE | re.DOTALL | re.ASCII,
)

END = "<end>"


class Untranslatable(Exception):
    """Names what keeps a script in Lua."""


class Tokens:
    def __init__(self, source: bytes) -> None:
        self._tokens: list[str] = []
        for match in _TOKEN.finditer(source.decode("latin-1")):
            if match["other"]:
                raise Untranslatable(f"the character at offset {match.start()}")
            if match["token"]:
                self._tokens.append(match["token"])
        self._tokens += [END, END]
        self.position = 0

    def peek(self, ahead: int = 0) -> str:
        return self._tokens[self.position + ahead]

    def take(self) -> str:
        self.position += 1
        return self._tokens[self.position - 1]

    def accept(self, token: str) -> bool:
        found = self.peek() == token
        self.position += found
        return found

    def expect(self, token: str) -> None:
        if not self.accept(token):
            raise Untranslatable(ascii(self.peek()))

    def names(self) -> list[str]:
        names = [self.take()]
        while self.accept(","):
            names.append(self.take())
        return names


def unquote(token: str) -> bytes:
    """The few escapes that `_TOKEN` lets through mean the same in Python."""
    return token[1:-1].encode("latin-1").decode("unicode_escape").encode("latin-1")
