"""`get_or_set`: one caller computes a missing value, and the others wait for it."""

import asyncio
import logging
import math
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import Any, Final, NamedTuple

from asgiref.sync import sync_to_async
from django.core.exceptions import SynchronousOnlyOperation

from django_kv.cache.codec import ABSENT
from django_kv.cache.entries import Entries
from django_kv.exceptions import KVError, Unavailable
from django_kv.locks import Lock
from django_kv.transport import Batch, Call, Command, Read, Steps
from django_kv.transport.registry import alias_of

logger = logging.getLogger("django_kv.cache")

# The lock is renewed while its holder lives, so this is only how long a death holds others up.
LOCK_TTL: Final = 3.0


class _Flight(NamedTuple):
    task: object
    done: asyncio.Future[None]


_flights: dict[object, _Flight] = {}


@dataclass
class Fill:
    """One call of `get_or_set`. A stale entry is one that has `stale` milliseconds or less left."""

    entries: Entries
    key: str
    default: Any
    ttl: int | None
    stale: int
    wait: float | None
    tags: list[str]
    asynchronous: bool
    seen: bytes | None = None
    """What the entry held when this call last read it."""
    seen_until: float = math.inf
    """The earliest that this can have expired."""

    def steps(self) -> Steps[Any]:
        if self.ttl == 0:
            return (yield from self._compute())
        value, fresh = ABSENT, False
        if self.stale:
            value, fresh = yield from self._unless_outage(self._read(), (ABSENT, False))
        if fresh:
            return value
        if not callable(self.default):
            return (yield from self._fill())
        if self.asynchronous and value is ABSENT:
            return (yield from self._one_task_at_a_time())
        return (yield from self._under_lock(value, self.wait if value is ABSENT else 0))

    def _one_task_at_a_time(self) -> Steps[Any]:
        """Waiting on the server takes a connection, so a loop's other tasks wait for the first."""
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        flight = loop, self.entries, self.key
        wait, started = self.wait, loop.time()
        while (first := _flights.get(flight)) and first.task is not task and wait != 0:
            yield Call(partial(asyncio.wait, [first.done], timeout=wait))
            value, _ = yield from self._unless_outage(self._read(), (ABSENT, False))
            if value is not ABSENT:
                return value
            wait = self.wait and max(0, self.wait - (loop.time() - started))
        if first:
            return (yield from self._under_lock(ABSENT, wait))
        _flights[flight] = _Flight(task, loop.create_future())
        try:
            return (yield from self._under_lock(ABSENT, wait))
        finally:
            _flights.pop(flight).done.cancel()

    def _under_lock(self, value: Any, wait: float | None) -> Steps[Any]:
        lock = Lock(
            f"get_or_set:{self.key}",
            ttl=LOCK_TTL,
            wait=wait,
            reentrant=True,
            replicate=False,
            using=alias_of(self.entries.client),
        )
        try:
            held = yield Call(lock.aacquire if self.asynchronous else lock.acquire)
        except Unavailable as error:
            self.entries.on_outage(error)
            return (yield from self._compute())
        if not held and value is not ABSENT:
            return value
        try:
            value, fresh = yield from self._unless_outage(self._read(), (ABSENT, False))
            return value if fresh else (yield from self._fill())
        finally:
            if held:
                yield from self._release(lock)

    def _read(self) -> Steps[tuple[Any, bool]]:
        key = self.key
        get: Command[bytes | None] = Read("GET", key)
        if self.stale:
            asked_at = monotonic()
            data, left = yield Batch([get, self.entries.ttl(key)])
            self.seen_until = asked_at + left - 0.001 if left else math.inf
        else:
            data, left = (yield get), None
        self.seen = data
        value = self.entries.codec.decode(key, data)
        return value, value is not ABSENT and (left is None or left * 1000 > self.stale)

    def _compute(self) -> Steps[Any]:
        return (yield Call(self.default)) if callable(self.default) else self.default

    def _fill(self) -> Steps[Any]:
        value = yield from self._compute()
        return (yield from self._unless_outage(self._store(value), value))

    def _store(self, value: Any) -> Steps[Any]:
        try:
            data = self.entries.codec.encode(value)
        except SynchronousOnlyOperation:
            if not self.asynchronous:
                raise
            data = yield Call(partial(sync_to_async(self.entries.codec.encode), value))
        ttl = self.entries.jittered(self.ttl)
        swap = partial(self.entries.swap, self.key, new=data, ttl=ttl and ttl + self.stale)
        if (yield from swap(self.seen, tags=self.tags)):
            return value
        # A write or a delete during the computation is newer than its result.
        expired = monotonic() >= self.seen_until
        rival, _ = yield from self._read()
        undecodable = self.seen is not None
        if rival is ABSENT and (expired or undecodable):
            yield from swap(self.seen, tags=self.tags)
        return value if rival is ABSENT else rival

    def _release(self, lock: Lock) -> Steps[None]:
        try:
            yield Call(lock.arelease if self.asynchronous else lock.release)
        except KVError as error:
            # The value is good all the same: at worst, another caller computed it too.
            logger.warning("While computing %r: %s", self.key, error)

    def _unless_outage(self, steps: Steps[Any], fallback: Any) -> Steps[Any]:
        try:
            return (yield from steps)
        except Unavailable as error:
            self.entries.on_outage(error)
            return fallback
