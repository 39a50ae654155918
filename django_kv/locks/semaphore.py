"""A lock with a fixed number of holders at a time."""

from django_kv.locks.base import BaseLock
from django_kv.locks.lease_kinds import Permit
from django_kv.transport import Client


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
