"""A lock with one holder at a time."""

import os
import socket
import time
from functools import cache
from weakref import WeakValueDictionary

from django_kv import lua
from django_kv.exceptions import ReplyError
from django_kv.locks.base import BaseLock, current_owner
from django_kv.locks.errors import LockError, LockLost
from django_kv.locks.lease import Lease, hash_tag, milliseconds
from django_kv.transport import Client, Command, Steps, get_client

_ACQUIRE = lua.load("allow_oom", "lock", "lock_acquire")
_ADOPT = lua.load("allow_oom", "lock", "lock_adopt")
_EXTEND = lua.load("allow_oom", "lock", "lock_extend")
_FENCE = lua.load("allow_oom", "lock", "lock_fence")
_RELEASE = lua.load("allow_oom", "lock", "wake", "lock_release")

_hostname = cache(socket.gethostname)


def _holder() -> str:
    return f"{_hostname()}:{os.getpid()}"


class LockLease(Lease):
    kind = "lock"
    fence = 0

    def take(self, wait: float) -> Steps[bool]:
        sent = time.monotonic()
        value = f"{self.token} {time.time_ns() // 1_000_000} {_holder()}"
        ttl = milliseconds(self.ttl)
        try:
            taken, replicated = yield from self.write(
                Command("SET", self.key, value, "NX", "PX", ttl, key=self.key)
            )
        except ReplyError as error:
            # With memory full, only a script may still write.
            if error.code != "OOM":
                raise
        else:
            self.answered = True
            if taken and (yield from self.begin(sent, replicated)):
                return True
            if not wait:
                return False
        return (yield from super().take(wait))

    def attempt(self) -> Command[int]:
        return _ACQUIRE([self.key], [self.token, milliseconds(self.ttl), _holder()])

    def prolong(self, seconds: float) -> Command[int]:
        return _EXTEND([self.key], [self.token, milliseconds(seconds)], idempotent=True)

    def release(self) -> Command[int]:
        return _RELEASE([self.key, self.wake_key], [self.token])

    def next_fence(self) -> Command[int]:
        counter = self.client.keys.own("fence", hash_tag(self.name))
        return _FENCE([self.key, counter], [self.token], idempotent=True)


class AdoptedLease(LockLease):
    """A hold that goes on from another process's, instead of competing for the lock."""

    handed_token: str

    def take(self, wait: float) -> Steps[bool]:
        sent = time.monotonic()
        arguments = self.handed_token, milliseconds(self.ttl), self.token, _holder()
        taken, replicated = yield from self.write(_ADOPT([self.key], arguments))
        self.answered = True
        if taken and (yield from self.begin(sent, replicated)):
            return True
        raise LockLost(f"The token no longer holds the lock {self.name!r}.")


_reentrant_holds: WeakValueDictionary[object, LockLease] = WeakValueDictionary()


class Lock(BaseLock[LockLease]):
    """A lock that all the processes using one cache alias share.

    `ttl` is how many seconds it can outlive a dead holder, or with `renew=False` its whole life.
    `wait` is how many seconds to wait for it; None waits as long as it takes.
    `token` takes over the hold that another Lock gave up with `detach()`.
    """

    def __init__(
        self,
        name: str,
        *,
        ttl: float = 30,
        wait: float | None = None,
        renew: bool = True,
        reentrant: bool = False,
        replicate: bool = True,
        token: str | None = None,
        using: str = "default",
    ) -> None:
        super().__init__(name, ttl, wait, renew, replicate, using)
        self.reentrant = reentrant
        self._handed_token = token

    def fence(self) -> int:
        """Return a number above that of every earlier holder, or raise LockLost."""
        lease = self._hold()
        return lease.client.run(self._fence(lease))

    async def afence(self) -> int:
        lease = self._hold()
        return await lease.client.arun(self._fence(lease))

    def detach(self) -> str:
        """Stop holding and renewing the lock without releasing it, and return its token.

        `Lock(name, token=token)` can take it over, in any process, until the lease ends.
        """
        lease = self._hold()
        if lease.depth > 1:
            raise LockError(f"The lock {self.name!r} cannot be detached inside a nested hold.")
        self._let_go(lease)
        if lease.lost:
            raise self._lost_error()
        return lease.token

    def locked(self) -> bool:
        """Whether anybody holds the lock at this moment."""
        client = get_client(self.using)
        return client.run(self._exists(client))

    async def alocked(self) -> bool:
        client = get_client(self.using)
        return await client.arun(self._exists(client))

    def _exists(self, client: Client) -> Command[bool]:
        key = self._new_lease(client).key
        return Command("EXISTS", key, key=key, decode=bool, idempotent=True)

    def _new_lease(self, client: Client) -> LockLease:
        if self._handed_token is None:
            return LockLease(client, self.name, self.ttl, self.replicate)
        lease = AdoptedLease(client, self.name, self.ttl, self.replicate)
        lease.handed_token = self._handed_token
        return lease

    def _acquire(self, client: Client, wait: float) -> Steps[bool]:
        if self.reentrant:
            return self._acquire_reentrant(client, wait)
        return super()._acquire(client, wait)

    def _acquire_reentrant(self, client: Client, wait: float) -> Steps[bool]:
        identity = os.getpid(), current_owner(), client, self.name
        outer = _reentrant_holds.get(identity)
        if outer and outer.depth:
            if outer.lost:
                raise self._lost_error()
            outer.depth += 1
            self._holds.append(outer)
        elif (yield from super()._acquire(client, wait)):
            _reentrant_holds[identity] = self._hold()
        else:
            return False
        return True

    def _fence(self, lease: LockLease) -> Steps[int]:
        if not lease.fence and not lease.lost:
            fence, replicated = yield from lease.write(lease.next_fence())
            if fence:
                lease.require(replicated)
                lease.fence = fence
            else:
                lease.mark_lost()
        if lease.lost:
            raise self._lost_error()
        return lease.fence
