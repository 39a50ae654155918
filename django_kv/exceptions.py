"""What a call to the server can raise."""


class KVError(Exception):
    """The base of django_kv's errors."""


class Unavailable(KVError, ConnectionError):
    """An outage: the server cannot be reached, or cannot serve for now."""


class OutcomeUnknown(Unavailable):
    """The request was sent and no reply came, so it may or may not have run."""


class AuthenticationFailed(KVError):
    """The server refused the credentials. This is a fault in the settings, not an outage."""


class ReplyError(KVError):
    """The server answered with an error, whose text this carries."""

    @property
    def code(self) -> str:
        """The error's first word, such as "WRONGTYPE" or "OOM"."""
        return str(self).partition(" ")[0]
