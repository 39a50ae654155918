"""The server's log, in Redis's layout."""

import logging
import sys
from contextlib import suppress

from kvserver.config.settings import IMMUTABLE, Choice, ConfigError, Text

VERBOSE = 15
LEVELS = {
    "debug": logging.DEBUG,
    "verbose": VERBOSE,
    "notice": logging.INFO,
    "warning": logging.WARNING,
    "nothing": logging.CRITICAL + 1,
}
_MARKS = {logging.DEBUG: ".", VERBOSE: "-", logging.INFO: "*"}
_CONTROLS = {code: f"\\x{code:02x}" for code in [*range(32), 127]}

LOG_LEVEL = Choice("loglevel", "notice", " ".join(LEVELS), "How much to log.")
LOG_FILE = Text("logfile", "", "Where to log. Empty means standard output.", IMMUTABLE)

log = logging.getLogger("kvserver")


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        moment = f"{self.formatTime(record, '%d %b %Y %H:%M:%S')}.{int(record.msecs):03d}"
        # Messages quote clients, who must not be able to start a line of their own.
        message = record.message.translate(_CONTROLS)
        return f"{record.process} {moment} {_MARKS.get(record.levelno, '#')} {message}"


class _FileHandler(logging.Handler):
    """Opens the file for each line, so that it can be rotated."""

    def emit(self, record: logging.LogRecord) -> None:
        with suppress(OSError), open(LOG_FILE.value, "a", errors="backslashreplace") as file:
            print(self.format(record), file=file)


def start_logging() -> None:
    handler: logging.Handler = logging.StreamHandler(sys.stdout)
    if LOG_FILE.value:
        handler = _FileHandler()
        try:
            open(LOG_FILE.value, "a").close()
        except OSError as error:
            raise ConfigError(f"cannot open logfile {LOG_FILE.value}: {error.strerror}") from None
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.propagate = False
    _apply_level()
    LOG_LEVEL.on_change(_apply_level)


def _apply_level() -> None:
    log.setLevel(LEVELS[LOG_LEVEL.value])
