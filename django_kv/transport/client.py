"""The two drivers that run operations: one blocks, the other awaits."""

import asyncio
import inspect
import time
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any, Final, TypeVar

from hiredis import pack_command

from django_kv.conf import Config
from django_kv.exceptions import KVError, ReplyError, Unavailable
from django_kv.transport.connection import connect
from django_kv.transport.operations import Batch, Call, Command, Operation, Sleep
from django_kv.transport.pool import Disconnected
from django_kv.transport.routing import Node, connect_embedded

T = TypeVar("T")
K = TypeVar("K", str, bytes)

# The server ran nothing, and a new connection may find it, or its successor, ready.
NOT_SERVING: Final = frozenset({"LOADING", "READONLY", "MASTERDOWN", "BUSY"})
MULTI: Final = pack_command(("MULTI",))
EXEC: Final = pack_command(("EXEC",))


class Client:
    """One alias's way to its server. It is safe to share among threads, loops and forks."""

    def __init__(self, config: Config) -> None:
        self.config = config
        self.keys = config.keys
        location = config.location
        if location.kind == "embedded":
            self._node = Node(partial(connect_embedded, config), config)
        else:
            self._node = Node(partial(connect, location.addresses[0], config), config)

    def by_slot(self, keys: Sequence[K]) -> list[Sequence[K]]:
        """Split keys into groups that one command may name: one group, unless on a Cluster."""
        return [keys] if keys else []

    def disconnect(self) -> None:
        """Drop the connections. The next call makes new ones."""
        self._node.pool.disconnect()

    def run(self, operation: Operation[T]) -> T:
        steps = _as_steps(operation)
        resume: Any = steps.send
        value: Any = None
        while True:
            try:
                step = resume(value)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            try:
                resume = steps.send
                if type(step) is tuple:
                    value = self._node.exchange(*step)
                elif isinstance(step, Command | Batch):
                    value = self.run(self._request(step))
                elif isinstance(step, Sleep):
                    value = time.sleep(step.seconds)
                elif isinstance(step, Call):
                    value = step.function()
                else:
                    value = [None]
            except BaseException as error:
                resume, value = steps.throw, error

    async def arun(self, operation: Operation[T]) -> T:
        steps = _as_steps(operation)
        resume: Any = steps.send
        value: Any = None
        while True:
            try:
                step = resume(value)
            except StopIteration as stop:
                return stop.value  # type: ignore[no-any-return]
            try:
                resume = steps.send
                if type(step) is tuple:
                    value = await self._node.aexchange(*step)
                elif isinstance(step, Command | Batch):
                    value = await self.arun(self._request(step))
                elif isinstance(step, Sleep):
                    value = await asyncio.sleep(step.seconds)
                elif isinstance(step, Call):
                    value = step.function()
                    if inspect.isawaitable(value):
                        value = await value
                else:
                    value = [None]
            except GeneratorExit:
                raise
            except BaseException as error:
                resume, value = steps.throw, error

    def _request(self, request: Command[Any] | Batch) -> Any:
        for last in False, True:
            try:
                if isinstance(request, Command):
                    reply = yield pack_command(request.args), 0, request.block
                    if isinstance(reply, ReplyError) and reply.code == "NOSCRIPT":
                        reply = yield pack_command(request.self_contained_args), 0, request.block
                    if isinstance(reply, ReplyError):
                        if reply.code not in NOT_SERVING:
                            raise reply
                        self.disconnect()
                        if last:
                            raise Unavailable(str(reply))
                        continue
                    return request.decode(reply) if request.decode else reply
                commands = request.commands
                if not commands:
                    return []
                payload = b"".join([pack_command(each.self_contained_args) for each in commands])
                if request.atomic:
                    replies = yield MULTI + payload + EXEC, len(commands) + 2, request.block
                    for reply in replies:
                        if isinstance(reply, KVError):
                            raise reply
                    replies = replies[-1]
                else:
                    replies = yield payload, len(commands), request.block
                for index, (command, reply) in enumerate(zip(commands, replies, strict=True)):
                    if isinstance(reply, ReplyError):
                        if request.raise_errors:
                            raise reply
                    elif command.decode:
                        replies[index] = command.decode(reply)
                return replies
            except Disconnected:
                if last or not request.idempotent:
                    raise
        return None


def _as_steps(operation: Any) -> Generator[Any, Any, Any]:
    return operation if isinstance(operation, Generator) else _single(operation)


def _single(step: Any) -> Generator[Any, Any, Any]:
    return (yield step)
