"""Work that no command asks for. It runs in the event loop's callbacks, so it must not yield."""

from collections.abc import Callable
from typing import Final

import gevent
from librt.time import time

from kvserver.config.log import log
from kvserver.config.settings import INT32_MAX, Integer

HZ: Final = Integer("hz", 10, "Background ticks per second, from 1 to 500.", high=INT32_MAX)

_CHORE_SECONDS: Final = 0.002


class Timer:
    def __init__(self, seconds: float, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._watcher = gevent.get_hub().loop.timer(seconds)
        self._watcher.start(self._fire, update=True)

    def cancel(self) -> None:
        self._watcher.stop()

    def _fire(self) -> None:
        self.cancel()
        self._callback()


class Scheduler:
    def __init__(self, before_work: Callable[[], None]) -> None:
        self.each_tick: list[Callable[[], None]] = []
        self.chores: list[Callable[[float], bool]] = []
        """Each works until the given time, and returns True to go on after clients had a turn."""
        self._before_work = before_work
        self._continuing = False

    def later(self, seconds: float, callback: Callable[[], None]) -> Timer:
        def fire() -> None:
            self._before_work()
            callback()

        return Timer(seconds, fire)

    def start(self) -> None:
        self.later(1 / min(max(HZ.value, 1), 500), self._tick)

    def _tick(self) -> None:
        self.start()
        for task in self.each_tick:
            try:
                task()
            except Exception:
                log.exception("A background task failed")
        if not self._continuing:
            self._do_chores()

    def _do_chores(self) -> None:
        self._continuing = False
        unfinished = [chore(time() + _CHORE_SECONDS) for chore in self.chores]
        if any(unfinished):
            self._continuing = True
            self.later(0, self._do_chores)
