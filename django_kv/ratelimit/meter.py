"""A limiter's commands, without I/O."""

import hashlib
import math
from typing import Final, TypeAlias
from uuid import UUID

from django_kv.exceptions import ReplyError
from django_kv.ratelimit.decision import Decision
from django_kv.ratelimit.rates import MAX_LIMIT
from django_kv.transport import Client, Command, Script, Steps
from django_kv.transport.commands import Argument

Key: TypeAlias = str | int | UUID

LONGEST_KEY: Final = 200


class Meter:
    """`start` begins the names of its keys, and `rates` are the script's last arguments."""

    def __init__(
        self, script: Script, script_for_full_memory: Script, start: str, rates: tuple[bytes, ...]
    ) -> None:
        self.script = script
        self.rates = rates
        self._script_for_full_memory = script_for_full_memory
        self._start = start

    def hit(self, client: Client, key: Key, cost: int) -> Steps[Decision]:
        stored, units = self._stored_key(client, key), checked_cost(cost)
        try:
            decision: Decision = yield self._command(self.script, stored, units, units != 0)
        except ReplyError as error:
            # With memory full, known keys go on being counted: their size is bounded.
            if error.code != "OOM" or not (yield Command("EXISTS", stored, key=stored)):
                raise
            decision = yield self._command(self._script_for_full_memory, stored, units, True)
        return decision

    def peek(self, client: Client, key: Key, cost: int = 1) -> Command[Decision]:
        return self._command(self.script, self._stored_key(client, key), checked_cost(cost), False)

    def reset(self, client: Client, key: Key) -> Command[int]:
        stored = self._stored_key(client, key)
        return Command("DEL", stored, key=stored)

    def _stored_key(self, client: Client, key: Key) -> str:
        if not isinstance(key, (str, int, UUID)):
            raise TypeError(f"A limiter's key must be a string, integer or UUID, not {key!r}.")
        text = str(key)
        if len(text) > LONGEST_KEY or not text.isprintable():
            text = digest(text)
        return client.keys.own("limit", self._start + text)

    def _command(self, script: Script, stored: str, cost: int, charge: bool) -> Command[Decision]:
        arguments: list[Argument] = [cost, b"hit" if charge else b"peek", *self.rates]
        return script([stored], arguments, decode=_decision, idempotent=not charge)


def _decision(reply: list[int]) -> Decision:
    limit, remaining, wait, reset = reply
    return Decision(not wait, limit, remaining, math.inf if wait < 0 else wait / 1000, reset / 1000)


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


def checked_cost(cost: int) -> int:
    if not isinstance(cost, int) or cost < 0:
        raise ValueError(f"The cost must be a whole number from 0 up, not {cost!r}.")
    return int(cost) if cost <= MAX_LIMIT else MAX_LIMIT + 1
