"""A short spin before a wait, for both ends of a connection.

Going to sleep and being woken takes longer than a whole request does. So a process that expects
an answer within microseconds looks for it that long first, if a core is to spare.
"""

import os
from collections.abc import Callable
from time import perf_counter
from typing import Final

Events = list[tuple[int, int]]

SPIN_SECONDS: Final = 100e-6

# A spin in vain is wasted CPU time, so it must be paid for: by three that succeed, or by a long
# run of waits without one. That all but ends spinning for a distant or slow peer.
_MISS_COST: Final = 128
_HIT_CREDIT: Final = 43
_MAX_CREDIT: Final = 4 * _MISS_COST
# A look at the load costs as much as a request, and each passing kernel thread is a false alarm.
_WAITS_PER_LOOK: Final = 256
_WAITS_PER_LOOK_IF_CROWDED: Final = 64
_CORES: Final = os.cpu_count() or 1


def cores_are_taken() -> bool:
    """Whether a process is waiting for a core at this moment. Only Linux can rule that out."""
    try:
        with open("/proc/loadavg", "rb", buffering=0) as file:
            runnable = file.read(128).split()[3].partition(b"/")[0]
    except OSError:
        return True
    return int(runnable) > _CORES


class BusyPoll:
    """`poll(0)` must list, without waiting, the descriptors that are ready and their events."""

    def __init__(self, poll: Callable[[int], Events]) -> None:
        self._poll = poll
        self._credit = _MAX_CREDIT
        self._waits_until_look = 0
        self._crowding = 2

    def spin(self) -> Events | None:
        """What the poll found. After None, wait in the usual way."""
        if self._credit < 0:
            self._credit += 1
            return None
        if not self._waits_until_look:
            self._look_at_the_load()
        self._waits_until_look -= 1
        # One look may catch a kernel thread passing by, or a full machine's rare free moment.
        if self._crowding > 2:
            return None
        poll = self._poll
        if events := poll(0):
            return events  # No credit: on a shared core, the peer has just run in our place.
        deadline = perf_counter() + SPIN_SECONDS
        while not (events := poll(0)):
            if perf_counter() > deadline:
                self._credit -= _MISS_COST
                return None
        if self._credit < _MAX_CREDIT:
            self._credit += _HIT_CREDIT
        return events

    def _look_at_the_load(self) -> None:
        self._crowding = min(self._crowding + 2, 8) if cores_are_taken() else self._crowding // 2
        is_crowded = self._crowding > 2
        self._waits_until_look = _WAITS_PER_LOOK_IF_CROWDED if is_crowded else _WAITS_PER_LOOK
