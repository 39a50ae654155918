"""Keeps a view's lock until the transaction that ATOMIC_REQUESTS opened around it has ended."""

import logging
import weakref
from collections.abc import Callable
from typing import Any

from django.db import connections
from django.db.backends.base.base import BaseDatabaseWrapper

from django_kv.exceptions import KVError
from django_kv.locks.lock import Lock

logger = logging.getLogger("django_kv.locks")


def request_transactions() -> list[BaseDatabaseWrapper]:
    return [
        connection
        for alias, options in connections.settings.items()
        if options["ATOMIC_REQUESTS"]
        and (connection := connections[alias]).in_atomic_block
        # A TestCase never commits, so its next request would wait for ever.
        and not getattr(connection.atomic_blocks[0], "_from_testcase", False)
    ]


class TransactionHold:
    """Releases a lock when the view and every one of the transactions have ended."""

    def __init__(self, lock: Lock, transactions: list[BaseDatabaseWrapper]) -> None:
        self.lock = lock
        self.unfinished = len(transactions) + 1
        for connection in transactions:
            connection.on_commit(_on_call_or_drop(self.finish_one))

    def finish_one(self) -> None:
        self.unfinished -= 1
        if not self.unfinished:
            try:
                self.lock.release()
            except KVError as error:
                # The transaction is over: an exception could no longer undo anything.
                logger.warning("Releasing %r after its transaction failed: %s", self.lock, error)


def _on_call_or_drop(action: Callable[[], None]) -> Callable[[], Any]:
    """Django has no hook for a rollback, but right after one it drops the commit hooks."""

    def hook() -> None:
        once()

    once = weakref.finalize(hook, action)
    return hook
