"""What the transport needs of threads, event loops and gevent."""

import os
import select
import socket
import sys
import threading
from collections.abc import AsyncGenerator, Callable
from concurrent.futures import Future
from typing import TypeVar

T = TypeVar("T")


def in_thread(function: Callable[[], T]) -> Future[T]:
    """Start `function` in a thread of its own.

    A shared executor could be full of the very callers who wait for the result.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="django_kv", daemon=True).start()
    return future


def at_loop_shutdown(callback: Callable[[], None]) -> object:
    """Call back as the running loop shuts down in this process. Keep the result until then."""
    pid = os.getpid()

    # A loop closes its suspended generators as it shuts down, and has no other such hook.
    async def until_shutdown() -> AsyncGenerator[None]:
        try:
            yield
        finally:
            if pid == os.getpid():
                callback()

    guard = until_shutdown()
    next(guard.asend(None).__await__(), None)
    return guard


def kernel_poll(sock: socket.socket) -> Callable[[int], object]:
    """A poll for input that is the kernel's even under gevent, whose own switches greenlets."""
    monkey = sys.modules.get("gevent.monkey")
    poller = monkey.get_original("select", "poll")() if monkey else select.poll()
    poller.register(sock, select.POLLIN)
    return poller.poll
