"""One hold of a lock or of a semaphore's permit, from the first attempt to the release."""

import math
import os
from abc import ABC, abstractmethod
from time import monotonic
from typing import Any, ClassVar, Final

from django_kv.exceptions import OutcomeUnknown, Unavailable
from django_kv.transport import Batch, Client, Command, Steps

# Redis reads a timeout that rounds to 0 ms as "for ever".
SHORTEST_BLOCK: Final = 0.002


def milliseconds(seconds: float) -> int:
    return math.ceil(seconds * 1000)


class Lease(ABC):
    """`deadline` is on this process's clock, and never later than the lease's end on the server."""

    kind: ClassVar[str]

    def __init__(self, client: Client, name: str, ttl: float, replicate: bool) -> None:
        self.client = client
        self.name = name
        self.ttl = ttl
        self.replicate = replicate and client.may_have_replicas
        self.key, self.wake_key = client.keys.of_lock(self.kind, name)
        self.token = os.urandom(16).hex()
        self.deadline = 0.0
        self.owner: object = None
        self.depth = 1
        self.answered = False
        self.failures = 0
        self._lost = False

    @property
    def lost(self) -> bool:
        """Once true it stays true, even if a late renewal finds the token in place."""
        if monotonic() >= self.deadline:
            self._lost = True
        return self._lost

    @abstractmethod
    def attempt(self) -> Command[int]:
        """Its result is 0 if that took the lease, else the ms until a holder's lease ends."""

    @abstractmethod
    def prolong(self, seconds: float) -> Command[int]:
        """Its result is 1 if the lease is still held, and then it lasts at least `seconds`."""

    @abstractmethod
    def release(self) -> Command[int]:
        """Its result is 1 if the lease was still held. Either way a waiter is woken if need be."""

    def take(self, wait: float) -> Steps[bool]:
        """Take the lease, queueing for up to `wait` seconds."""
        sent = monotonic()
        give_up = sent + wait
        busy_ms, replicated = yield from self.write(self.attempt())
        self.answered = True
        while busy_ms or not (yield from self.begin(sent, replicated)):
            sent = monotonic()
            if sent >= give_up:
                return False
            # A release wakes this sleep. Failing that it ends with the holder's lease, or with
            # the earliest that a later holder's can end if it has this ttl too.
            sleep = max(min(busy_ms / 1000, max(self.ttl, 1), give_up - sent), SHORTEST_BLOCK)
            key = self.wake_key
            wake: Command[object] = Command("BLPOP", key, f"{sleep:.3f}", block=sleep, key=key)
            try:
                # Sent together, the attempt runs as the release happens: nobody can push in.
                (_, busy_ms), replicated = yield from self.write(Batch([wake, self.attempt()]))
            except OutcomeUnknown:
                busy_ms, replicated = yield from self.write(self.attempt())
        return True

    def begin(self, sent: float, replicated: bool) -> Steps[bool]:
        """Start a hold that the server granted at some time after `sent`."""
        self.require(replicated)
        self.deadline = sent + self.ttl
        if monotonic() - sent < self.ttl / 100:
            return True
        # After a long wait or a pause, only the server knows how much of the lease is left.
        return (yield from self._prolong(self.ttl))

    def extend(self, seconds: float) -> Steps[bool]:
        """Make the lease last at least `seconds` more, unless it is lost."""
        if not self.lost and not (yield from self._prolong(seconds)):
            self.mark_lost()
        return not self.lost

    def mark_lost(self) -> None:
        self._lost = True

    def write(self, request: Command[Any] | Batch) -> Steps[tuple[Any, bool]]:
        """Return the request's result, and whether it is as safe from a failover as was asked."""
        if self.replicate:
            return (yield from self.client.replicated(request))
        return (yield request), True

    def require(self, replicated: bool) -> None:
        if not replicated:
            raise Unavailable(f"No replica acknowledged the lock {self.name!r} in time.")

    def _prolong(self, seconds: float) -> Steps[bool]:
        sent = monotonic()
        held, replicated = yield from self.write(self.prolong(seconds))
        if held:
            self.require(replicated)
            self.deadline = max(self.deadline, sent + seconds)
        return bool(held)
