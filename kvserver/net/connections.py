"""All open connections, and the order in which their output leaves."""

import select
import sys
from typing import Final

import gevent
from librt.time import time

from kvserver.busy_poll import BusyPoll, Events
from kvserver.config.settings import Flag
from kvserver.engine.engine import Engine
from kvserver.net.connection import Connection

BUSY_POLL: Final = Flag(
    "busy-poll", True, "After a reply, look for the next request for 100 µs before sleeping."
)

_LOWEST_PRIORITY: Final = -2
_RUN_SECONDS: Final = 0.001


class Connections:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.open: dict[int, Connection] = {}
        self.readable: list[Connection] = []
        self.runnable: list[Connection] = []
        self.woken: list[Connection] = []
        self.unflushed: list[Connection] = []
        self.urgent: list[Connection] = []
        """Those with invalidations or a replica's stream, which leave before any reply."""
        self.awaits_room = False
        """A socket has filled up, and the loop has yet to learn that it must watch for room."""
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
        self.awaits_room = False
        self._serve()
        # The event loop costs as much as a request does, so a quick run of them goes round it.
        started = time()
        while self._may_spin() and self._spin_for_requests():
            self._serve()
            if abs(time() - started) > _RUN_SECONDS:
                break

    def end_turn(self) -> None:
        if self._may_spin():
            self._spin()
        else:
            self._answer()
        if self.runnable or self.woken:
            self._stay_awake.start(self._stay_awake.stop)

    def _serve(self) -> None:
        self.engine.stats.loop_turns += 1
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

    def _answer(self) -> None:
        if self.engine.blocking.ready:
            self.engine.serve_blocked()
        self.flush()

    def _may_spin(self) -> bool:
        return len(self.unflushed) > 0 and BUSY_POLL.value and self._busy_poll is not None

    def _spin(self) -> Events | None:
        """Answer, and then look for what comes next unless there is work in hand."""
        self._answer()
        if self._busy_poll is None or self.runnable or self.woken or self.awaits_room:
            return None
        return self._busy_poll.spin()

    def _spin_for_requests(self) -> bool:
        """False if none came, or if anything else did. The loop will find that too."""
        events = self._spin()
        if events is None:
            return False
        for descriptor, event in reversed(events):
            connection = self.open.get(descriptor)
            if connection is None or event != select.POLLIN:
                self.readable.clear()
                return False
            self.readable.append(connection)
        return True

    def flush(self) -> None:
        """First the AOF, then invalidations and replicas, then the rest.

        So whoever sees a reply knows that the write is in the file, and that every local cache
        on this machine can already tell that its copy is stale.
        """
        engine = self.engine
        if engine.tracking.broadcasts:
            engine.tracking.send_broadcasts()
        for task in engine.before_output:
            task()
        if self.urgent:
            urgent, self.urgent = self.urgent, []
            # One that also holds replies may be the writer, so it waits for those that do not.
            for connection in urgent:
                if connection.output.size <= connection.pushed:
                    connection.flush()
            for connection in urgent:
                connection.flush()
        if self.unflushed:
            unflushed, self.unflushed = self.unflushed, []
            for connection in unflushed:
                connection.flush_scheduled = False
                connection.flush()


def _busy_poll_on(loop: object) -> BusyPoll | None:
    """On the loop's own epoll, where looking consumes nothing. macOS's loop has none."""
    descriptor = loop.fileno()  # type: ignore[attr-defined]
    if sys.platform != "linux" or descriptor is None:
        return None
    return BusyPoll(select.epoll.fromfd(descriptor).poll)
