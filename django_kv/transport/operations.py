"""What to ask of a server, described without I/O. `Client.run` and `Client.arun` do the asking.

An operation is one step, or a generator that yields steps and is sent each one's result. A step's
error is raised inside the generator, and so is a cancellation: `finally` may yield steps too.
"""

import hashlib
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from django_kv.location import Address

T = TypeVar("T")
Argument: TypeAlias = str | bytes | int | float


class Command(Generic[T]):
    """One command. Its result is the RESP3 reply, passed through `decode` if that is given.

    `idempotent` lets it be sent again when the connection broke before the reply came.
    `block` is how many seconds the server may hold the reply back, as for BLPOP or WAIT.
    On a Cluster it goes to `node`, or else to the owner of `key`, or else of its own keys.
    """

    args: tuple[Argument, ...]
    decode: Callable[[Any], T] | None = None
    idempotent = False
    block = 0.0
    key: Any = None
    node: Address | None = None
    replica = False
    script: "Script | None" = None
    """The script that `args` names by its hash."""

    def __init__(
        self,
        *args: Argument,
        decode: Callable[[Any], T] | None = None,
        idempotent: bool = False,
        block: float = 0.0,
        key: str | bytes | None = None,
        node: Address | None = None,
    ) -> None:
        self.args = args
        self.decode = decode
        self.idempotent = idempotent
        self.block = block
        self.key = key
        self.node = node


class Write(Command[T]):
    """A Command whose first argument is its key. With no options, it is quicker to make."""

    def __init__(self, *args: Argument) -> None:
        self.args = args
        self.key = args[1]


class Read(Write[T]):
    idempotent = True


class CacheRead(Read[T]):
    """A Read that a replica may answer, if the alias allows that."""

    replica = True


class Script:
    """A Lua script. Calling it gives a Command that works whether or not the server knows it."""

    def __init__(self, source: str | bytes) -> None:
        self.source = source.encode() if isinstance(source, str) else source
        self.sha = hashlib.sha1(self.source, usedforsecurity=False).hexdigest()

    def __call__(
        self,
        keys: Sequence[str | bytes] = (),
        args: Sequence[Argument] = (),
        *,
        decode: Callable[[Any], T] | None = None,
        idempotent: bool = False,
        node: Address | None = None,
    ) -> Command[T]:
        command: Command[T] = Command()
        command.args = ("EVALSHA", self.sha, len(keys), *keys, *args)
        command.key = keys[0] if keys else None
        command.script = self
        command.decode = decode
        command.idempotent = idempotent
        command.node = node
        return command


class Batch:
    """Commands sent in one write. Its result is the list of their results.

    Commands for one node run in order on one connection. With `atomic` they run inside MULTI and
    EXEC, and on a Cluster must share a slot. Once all have run, the first error is raised;
    without `raise_errors`, each ReplyError takes its command's place in the list instead.
    """

    def __init__(
        self, commands: Iterable[Command[Any]], *, atomic: bool = False, raise_errors: bool = True
    ) -> None:
        self.commands = list(commands)
        self.atomic = atomic
        self.raise_errors = raise_errors

    @property
    def idempotent(self) -> bool:
        return all(command.idempotent for command in self.commands)

    @property
    def replica(self) -> bool:
        return self.commands[0].replica and all(command.replica for command in self.commands)


class Sleep:
    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Call:
    """Call `function()`. The asyncio driver awaits the result if it is awaitable."""

    def __init__(self, function: Callable[[], Any]) -> None:
        self.function = function


class Primaries:
    """Its result lists a `node` for each primary: `[None]`, unless the server is a Cluster."""


Step: TypeAlias = Command[Any] | Batch | Sleep | Call | Primaries
Steps: TypeAlias = Generator[Step, Any, T]
Operation: TypeAlias = Command[T] | Steps[T] | Batch | Primaries


def on_every_primary(*args: Argument, idempotent: bool = False) -> Steps[dict[Address | None, Any]]:
    """Run a command on each primary, and return the replies by node."""
    nodes = yield Primaries()
    replies = yield Batch([Command(*args, node=node, idempotent=idempotent) for node in nodes])
    return dict(zip(nodes, replies, strict=True))


class Scan:
    """A walk over the keys of every primary. A key may come up more than once.

    while not scan.done:
        keys = yield from scan.page()
    """

    def __init__(self, match: str | bytes, count: int = 1000) -> None:
        self.done = False
        self._options = ("MATCH", match, "COUNT", count)
        self._nodes: list[Address | None] = []
        self._cursor = b"0"

    def page(self) -> Steps[list[bytes]]:
        if not self._nodes:
            self._nodes = list((yield Primaries()))
        reply: tuple[bytes, list[bytes]] = yield Command(
            "SCAN", self._cursor, *self._options, node=self._nodes[-1], idempotent=True
        )
        self._cursor, keys = reply
        if self._cursor == b"0":
            self._nodes.pop()
            self.done = not self._nodes
        return keys
