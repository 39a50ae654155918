"""Function libraries as part of the data set, for those who store or copy it."""

from kvserver.engine.engine import Engine
from kvserver.engine.service import Service


class Libraries(Service):
    """Scripting implements this."""

    def sources(self) -> list[bytes]:
        """Each library's code, from its `#!` line on."""
        raise NotImplementedError

    def replace_all(self, sources: list[bytes]) -> None:
        """All or nothing. Raises CommandError, and does not count as a change."""
        raise NotImplementedError


def libraries_of(engine: Engine) -> Libraries:
    return next(each for each in engine.services.values() if isinstance(each, Libraries))
