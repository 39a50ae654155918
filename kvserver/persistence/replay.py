"""Runs the commands of one AOF file again."""

import re
from typing import BinaryIO, Final

from kvserver.engine.client import Client
from kvserver.engine.engine import Engine
from kvserver.resp.errors import CommandError, ProtocolError
from kvserver.resp.numbers import INT64_MAX
from kvserver.resp.parser import RequestParser

_CHUNK: Final = 128 * 1024
_COMMAND: Final = 42  # *
_ANNOTATION: Final = 35  # #
_NOT_SEEN: Final = -1
_COMMAND_START: Final = re.compile(rb"(?<=\r\n)\*\d+\r\n\$\d+\r\n[A-Za-z]")


class ReplayError(Exception):
    """The record at `Replay.offset` is damaged."""


class Replay:
    def __init__(self, engine: Engine, file: BinaryIO, start: int) -> None:
        self.offset = start
        """Where the next record starts."""
        self.whole_until = start
        """The end of the last command or transaction that ran. What follows it is torn."""
        self._engine = engine
        self._file = file
        self._start = start
        self._read_until = start
        self._marker = _NOT_SEEN
        self._client = Client(engine)
        self._client.privileged = True
        self._parser = _parser()
        file.seek(start)

    def step(self) -> bool:
        """False at the end of the file."""
        chunk = self._file.read(_CHUNK)
        if not chunk:
            self._check_torn_record()
            return False
        self._parser.feed(chunk)
        self._read_until += len(chunk)
        try:
            self._run_records(chunk)
        except ProtocolError as error:
            raise ReplayError(str(error)) from None
        return True

    def _run_records(self, chunk: bytes) -> None:
        chunk_start = self._read_until - len(chunk)
        while self.offset < self._read_until:
            if self._marker == _NOT_SEEN:
                # The parser alone would take any other line for an inline command.
                self._marker = chunk[self.offset - chunk_start]
                if self._marker != _COMMAND and self._marker != _ANNOTATION:
                    raise ReplayError("no command starts here")
            args = self._parser.next_request()
            if args is None:
                if self._start + self._parser.request_end != self.offset:
                    raise ReplayError("a command has no arguments")
                return
            if self._marker == _COMMAND:
                self._run(args)
            self._marker = _NOT_SEEN
            self.offset = self._start + self._parser.request_end
            if self._client.transaction is None:
                self.whole_until = self.offset

    def _run(self, args: list[bytes]) -> None:
        client = self._client
        in_transaction = client.transaction is not None
        reply = self._engine.execute(client, args)
        if in_transaction and isinstance(reply, list):
            reply = next((each for each in reply if isinstance(each, CommandError)), None)
        # Redis before 7 logged whole scripts, even those that failed after their writes.
        if isinstance(reply, CommandError) and not args[0].lower().startswith(b"eval"):
            raise ReplayError(f"a command fails: {reply.message}")

    def _check_torn_record(self) -> None:
        """A damaged length looks like a torn record, but then whole commands follow it."""
        self._file.seek(self.offset)
        rest = self._file.read()
        last = max((match.start() for match in _COMMAND_START.finditer(rest)), default=0)
        if last and _is_one_command(rest[last:]):
            raise ReplayError("a length reaches past the commands that follow it")


def _parser() -> RequestParser:
    parser = RequestParser()
    parser.max_bulk = INT64_MAX
    return parser


def _is_one_command(data: bytes) -> bool:
    parser = _parser()
    parser.feed(data)
    try:
        return parser.next_request() is not None and parser.request_end == len(data)
    except ProtocolError:
        return False
