"""A lock with a fixed number of holders at a time."""

from django_kv import lua
from django_kv.locks.base import BaseLock
from django_kv.locks.lease import Lease, milliseconds
from django_kv.transport import Client, Command

_ACQUIRE = lua.load("allow_oom", "semaphore", "semaphore_acquire")
_EXTEND = lua.load("allow_oom", "semaphore", "semaphore_extend")
_RELEASE = lua.load("allow_oom", "semaphore", "wake", "semaphore_release")


class Permit(Lease):
    kind = "semaphore"
    limit: int

    def attempt(self) -> Command[int]:
        arguments = self.token, milliseconds(self.ttl), self.limit
        return _ACQUIRE([self.key, self.wake_key], arguments)

    def prolong(self, seconds: float) -> Command[int]:
        return _EXTEND([self.key], [self.token, milliseconds(seconds)], idempotent=True)

    def release(self) -> Command[int]:
        return _RELEASE([self.key, self.wake_key], [self.token, self.limit])


class Semaphore(BaseLock[Permit]):
    """Admits up to `limit` holders at once. The other arguments are those of Lock."""

    def __init__(
        self,
        name: str,
        limit: int,
        *,
        ttl: float = 30,
        wait: float | None = None,
        renew: bool = True,
        replicate: bool = True,
        using: str = "default",
    ) -> None:
        if not isinstance(limit, int) or limit < 1:
            raise ValueError(f"A semaphore's limit is a whole number from 1 up, not {limit!r}.")
        super().__init__(name, ttl, wait, renew, replicate, using)
        self.limit = limit

    def _new_lease(self, client: Client) -> Permit:
        permit = Permit(client, self.name, self.ttl, self.replicate)
        permit.limit = self.limit
        return permit
