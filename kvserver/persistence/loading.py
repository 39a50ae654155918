"""Loads files while the server answers -LOADING and reports its progress."""

import os
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import gevent

from kvserver.config.log import log
from kvserver.config.settings import HIDDEN, Flag, Integer
from kvserver.engine.engine import Engine
from kvserver.engine.libraries import libraries_of
from kvserver.persistence.files import DamagedFile
from kvserver.persistence.rdb_file import RdbLoader
from kvserver.persistence.replay import Replay, ReplayError
from kvserver.rdb.format import MAGIC, RdbError
from kvserver.resp.errors import CommandError
from kvserver.store.keyspace import Keyspace

LOAD_TRUNCATED = Flag(
    "aof-load-truncated", True, "Cut a torn last record off the AOF, rather than refuse to start."
)
LOAD_DELAY = Integer("key-load-delay", 0, "For tests: µs to wait after loading a key.", HIDDEN)

LOADING = "LOADING Redis is loading the dataset in memory"

_RECORDS_PER_STEP = 1024
_SECONDS_BETWEEN_TURNS = 0.02
_TURN_SECONDS = 0.0001
_SECONDS_BETWEEN_REPORTS = 1.0


class Stopped(Exception):
    """The server was told to shut down during the load."""


class Loading:
    """Its methods raise DamagedFile, OSError and Stopped."""

    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.started_at = 0.0
        self.total_bytes = 0
        self.loaded_bytes = 0
        self.keys_loaded = 0
        self.keys_expired = 0
        self.aux: dict[bytes, bytes] = {}
        """Those of the RDB file that the data set was last loaded from, if it was."""
        self._next_turn = 0.0
        self._next_report = 0.0

    @property
    def fraction(self) -> float:
        return self.loaded_bytes / (self.total_bytes or 1)

    def of(self, paths: list[Path]) -> AbstractContextManager[None]:
        """The block in which these files are loaded."""
        self.total_bytes = sum(path.stat().st_size for path in paths)
        self.loaded_bytes = 0
        self.started_at = time.time()
        self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
        # A short load is over before any client can be refused.
        self._next_turn = time.monotonic() + _SECONDS_BETWEEN_TURNS
        return self.refusing_clients()

    @contextmanager
    def refusing_clients(self) -> Iterator[None]:
        """Inside this block, and after it too if the server is stopping."""
        self.engine.gates.loading.close(LOADING)
        try:
            yield
        finally:
            if not self.engine.stopped.is_set():
                self.engine.gates.loading.open()

    def read_rdb(self, path: Path, keep_expired: bool, merge: bool = False) -> RdbLoader:
        """Fill a keyspace on the side, for `install`. With `merge`, fill the one in use."""
        log.info("Loading %s", path)
        before = self.loaded_bytes
        keyspace = self.engine.keyspace if merge else Keyspace()
        with path.open("rb") as file:
            loader = RdbLoader(file, keyspace, keep_expired)
            loader.may_overwrite = merge
            loader.reader.after_read = lambda: self._advance(before + loader.reader.offset)
            try:
                while loader.step(1 if LOAD_DELAY.value else _RECORDS_PER_STEP):
                    self._advance(before + loader.reader.offset)
            except RdbError as error:
                raise DamagedFile(path, loader.reader.offset, error) from None
        return loader

    def install(self, path: Path, loaded: RdbLoader) -> None:
        """Replace the keys and the function libraries by those that were read from `path`."""
        try:
            libraries_of(self.engine).replace_all(loaded.libraries)
        except CommandError as error:
            raise DamagedFile(path, 0, f"a function library fails: {error.message}") from None
        if loaded.keyspace is not self.engine.keyspace:
            self.engine.keyspace.adopt(loaded.keyspace)
        self.aux = loaded.aux
        self.keys_loaded, self.keys_expired = loaded.keys_loaded, loaded.keys_expired

    def replay_aof(self, paths: list[Path]) -> None:
        """Replay the AOF's files, in order, on an empty data set."""
        paths = [path for path in paths if path.stat().st_size]
        for path in paths:
            before = self.loaded_bytes
            size = path.stat().st_size
            whole_until = self._replay_file(path, path is paths[0])
            if whole_until < size:
                _cut_torn_record(path, whole_until, size, path is paths[-1])
            self.loaded_bytes = before + size
        # The data has moved on from whatever point of a replication stream the base named.
        self.aux = {}

    def take_turns(self) -> None:
        """Let the event loop run now and then, unless a command is doing the loading."""
        if time.monotonic() >= self._next_turn and gevent.getcurrent() is not gevent.get_hub():
            gevent.sleep(_TURN_SECONDS)
            self._next_turn = time.monotonic() + _SECONDS_BETWEEN_TURNS
        if self.engine.stopped.is_set():
            raise Stopped

    def _replay_file(self, path: Path, is_first: bool) -> int:
        before, start = self.loaded_bytes, 0
        with path.open("rb") as file:
            if is_first and file.read(len(MAGIC)) == MAGIC:
                # Commands that follow may refer to keys that have expired since.
                base = self.read_rdb(path, keep_expired=True)
                self.install(path, base)
                start = base.reader.offset
            else:
                log.info("Loading %s", path)
            replay = Replay(self.engine, file, start)
            try:
                while replay.step():
                    self._advance(before + replay.offset)
            except ReplayError as error:
                raise DamagedFile(path, replay.offset, error) from None
        return replay.whole_until

    def _advance(self, loaded_bytes: int) -> None:
        self.loaded_bytes = loaded_bytes
        if time.monotonic() >= self._next_report:
            self._next_report = time.monotonic() + _SECONDS_BETWEEN_REPORTS
            log.info("Loaded %d%% of %d bytes", self.fraction * 100, self.total_bytes)
        if LOAD_DELAY.value:
            time.sleep(LOAD_DELAY.value / 1e6)
        self.take_turns()


def _cut_torn_record(path: Path, offset: int, size: int, is_last: bool) -> None:
    if not is_last:
        raise DamagedFile(path, offset, "it ends in mid-record, and is not the last file")
    if not LOAD_TRUNCATED.value:
        raise DamagedFile(path, offset, "it ends in mid-record, and aof-load-truncated is no")
    os.truncate(path, offset)
    log.warning(
        "Truncated %s at offset %d: its last %d bytes were torn", path, offset, size - offset
    )
