"""All open connections, and the order in which their output leaves."""

import select
from typing import Final

import gevent

from kvserver.busy_poll import BusyPoll
from kvserver.config.settings import Flag
from kvserver.engine.engine import Engine
from kvserver.net.connection import Connection

BUSY_POLL: Final = Flag(
    "busy-poll", True, "After a reply, look for the next request for 100 µs before sleeping."
)

_LOWEST_PRIORITY: Final = -2


class Connections:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.open: dict[int, Connection] = {}
        self.readable: list[Connection] = []
        self.runnable: list[Connection] = []
        self.woken: list[Connection] = []
        self.unflushed: list[Connection] = []
        self.invalidated: list[Connection] = []
        loop = gevent.get_hub().loop
        # The lowest priority puts each after all other callbacks of its phase, gevent's included.
        self._after_wake = loop.check(priority=_LOWEST_PRIORITY)
        self._before_sleep = loop.prepare(priority=_LOWEST_PRIORITY)
        self._stay_awake = loop.idle()
        self._busy_poll = _busy_poll_on(loop)

    def start(self) -> None:
        self._after_wake.start(self.begin_turn)
        self._before_sleep.start(self.end_turn)

    def begin_turn(self) -> None:
        # Taken first, so that a client who uses up its share of this turn gets no second one.
        runnable, self.runnable = self.runnable, []
        # libev reports sockets last first, and clients are served in order of arrival.
        while self.readable:
            self.readable.pop().on_readable()
        for connection in runnable:
            connection.run_requests()
        # What follows a blocking command runs at once, so both replies leave together.
        if self.woken:
            woken, self.woken = self.woken, []
            for connection in woken:
                connection.run_requests()

    def end_turn(self) -> None:
        engine = self.engine
        engine.stats.loop_turns += 1
        if engine.blocking.ready:
            engine.serve_blocked()
        replying = len(self.unflushed) > 0
        self.flush()
        if self.runnable or self.woken:
            self._stay_awake.start(self._stay_awake.stop)
        elif replying and BUSY_POLL.value and self._busy_poll is not None:
            self._busy_poll.spin()

    def flush(self) -> None:
        """First the AOF, then invalidations, then the rest.

        So whoever sees a reply knows that the write is in the file, and that every local cache
        on this machine can already tell that its copy is stale.
        """
        engine = self.engine
        if engine.tracking.broadcasts:
            engine.tracking.send_broadcasts()
        for task in engine.before_output:
            task()
        if self.invalidated:
            invalidated, self.invalidated = self.invalidated, []
            # One that also holds replies may be the writer, so it waits for those that do not.
            for connection in invalidated:
                if len(connection.output) <= connection.pushed:
                    connection.flush()
            for connection in invalidated:
                connection.flush()
        if self.unflushed:
            unflushed, self.unflushed = self.unflushed, []
            for connection in unflushed:
                connection.flush_scheduled = False
                connection.flush()


def _busy_poll_on(loop: object) -> BusyPoll | None:
    """An epoll descriptor is readable when any socket in it is ready. macOS's loop has none."""
    descriptor = loop.fileno()  # type: ignore[attr-defined]
    if descriptor is None:
        return None
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return BusyPoll(poller.poll)
