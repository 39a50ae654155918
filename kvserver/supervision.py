"""The process and whoever supervises it."""

from kvserver.engine.service import Service


def detach() -> None:
    """Runs before the event loop exists."""


class Supervision(Service):
    def announce_ready(self) -> None:
        """Runs once the data is loaded."""
