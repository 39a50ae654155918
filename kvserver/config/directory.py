"""`dir`: the working directory, against which every other path is read."""

import os

from kvserver.config.settings import PROTECTED, ConfigError, Parsed


def _enter(path: str) -> str:
    try:
        os.chdir(path)
        return os.getcwd()
    except OSError as error:
        raise ConfigError(f"{error.strerror}: {path}") from None


DIRECTORY = Parsed("dir", ".", _enter, str, "The directory for data files.", PROTECTED)
