from django_kv.exceptions import KVError


class LockError(KVError):
    """The base of the errors that are particular to locks."""


class LockTimeout(LockError, TimeoutError):
    """The wait ended while another still held the lock."""


class LockLost(LockError):
    """The lease ended or was taken away, so another may have held the lock meanwhile."""


class LockNotHeld(LockError, RuntimeError):
    """The lock was used as if held, before it was acquired or after it was released."""
