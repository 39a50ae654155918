"""Whether the install compiled the hot modules."""

from kvserver.config import settings

COMPILED = not settings.__file__.endswith(".py")
