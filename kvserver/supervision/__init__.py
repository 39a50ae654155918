"""The process and whoever supervises it."""

from kvserver.supervision.daemon import detach
from kvserver.supervision.service import Supervision

__all__ = ["Supervision", "detach"]
