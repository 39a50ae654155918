"""Counts hits against one or several rates, in one atomic script."""

import hashlib
import math
from functools import lru_cache
from typing import Literal, NamedTuple, TypeAlias, get_args
from urllib.parse import quote
from uuid import UUID

from django_kv import lua
from django_kv.exceptions import ReplyError
from django_kv.ratelimit.rates import MAX_LIMIT, parse_rates
from django_kv.transport import Client, Command, Script, Steps, get_client

Algorithm: TypeAlias = Literal["sliding_log", "fixed_window", "sliding_counter", "token_bucket"]
Key: TypeAlias = str | int | UUID

LONGEST_KEY = 200

_SCRIPTS = {name: lua.load("limit", f"limit_{name}") for name in get_args(Algorithm)}
_SCRIPTS_FOR_FULL_MEMORY = {
    name: lua.load("allow_oom", "limit", f"limit_{name}") for name in get_args(Algorithm)
}


class Decision(NamedTuple):
    """A limiter's answer. With several rates, the figures are those of the tightest."""

    allowed: bool
    limit: int
    remaining: int
    retry_after: float
    """Seconds until the same cost would be allowed: 0 if it was, infinity if it never can be."""
    reset_after: float
    """Seconds until the whole limit is back."""

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def headers(self) -> dict[str, str]:
        headers = {
            "RateLimit-Limit": str(self.limit),
            "RateLimit-Remaining": str(self.remaining),
            "RateLimit-Reset": str(math.ceil(self.reset_after)),
        }
        if 0 < self.retry_after < math.inf:
            headers["Retry-After"] = str(math.ceil(self.retry_after))
        return headers


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:32]


@lru_cache(maxsize=1024)
def _compile(rate: str) -> tuple[str, tuple[bytes, ...]]:
    rates = parse_rates(rate)
    arguments = tuple(b"%d" % number for each in rates for number in each)
    return ";".join(map(str, rates)), arguments


class RateLimiter:
    """Limiters with the same rate, algorithm and `group` share their counts."""

    def __init__(
        self,
        rate: str,
        *,
        algorithm: Algorithm = "sliding_log",
        group: str = "",
        using: str = "default",
    ) -> None:
        self.rate, self._arguments = _compile(rate)
        self.algorithm = checked_algorithm(algorithm)
        self.group = group
        self.using = using
        self._script = _SCRIPTS[algorithm]
        self._start = f"{algorithm}:{self.rate}:{quote(group, safe='/<>,')}:"

    def __repr__(self) -> str:
        return f"RateLimiter({self.rate!r}, algorithm={self.algorithm!r}, group={self.group!r})"

    def hit(self, key: Key, cost: int = 1) -> Decision:
        """Charge `cost` to every rate if it fits them all, and otherwise to none."""
        client = get_client(self.using)
        return client.run(self.hit_steps(client, key, cost))

    async def ahit(self, key: Key, cost: int = 1) -> Decision:
        client = get_client(self.using)
        return await client.arun(self.hit_steps(client, key, cost))

    def peek(self, key: Key, cost: int = 1) -> Decision:
        """Tell whether a hit would be allowed, and charge nothing."""
        client = get_client(self.using)
        return client.run(self.peek_command(client, key, cost))

    async def apeek(self, key: Key, cost: int = 1) -> Decision:
        client = get_client(self.using)
        return await client.arun(self.peek_command(client, key, cost))

    def reset(self, key: Key) -> None:
        """Give `key` its whole allowance back."""
        client = get_client(self.using)
        client.run(self._reset(client, key))

    async def areset(self, key: Key) -> None:
        client = get_client(self.using)
        await client.arun(self._reset(client, key))

    def peek_command(self, client: Client, key: Key, cost: int = 1) -> Command[Decision]:
        return self._command(self._script, self._stored_key(client, key), cost, charge=False)

    def hit_steps(self, client: Client, key: Key, cost: int) -> Steps[Decision]:
        stored = self._stored_key(client, key)
        try:
            decision: Decision = yield self._command(self._script, stored, cost, charge=cost != 0)
        except ReplyError as error:
            # With memory full, known keys go on being counted: their size is bounded.
            if error.code != "OOM" or not (yield Command("EXISTS", stored, key=stored)):
                raise
            script = _SCRIPTS_FOR_FULL_MEMORY[self.algorithm]
            decision = yield self._command(script, stored, cost, charge=True)
        return decision

    def _reset(self, client: Client, key: Key) -> Command[int]:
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
        arguments = checked_cost(cost), b"hit" if charge else b"peek", *self._arguments
        return script((stored,), arguments, decode=_decision, idempotent=not charge)


def _decision(reply: bytes) -> Decision:
    limit, remaining, wait, reset = reply.split()
    return Decision(wait == b"0", int(limit), int(remaining), float(wait) / 1000, int(reset) / 1000)


def checked_algorithm(name: Algorithm) -> Algorithm:
    if name not in _SCRIPTS:
        raise ValueError(f"There is no algorithm {name!r}. Use one of: {', '.join(_SCRIPTS)}.")
    return name


def checked_cost(cost: int) -> int:
    if not isinstance(cost, int) or cost < 0:
        raise ValueError(f"The cost must be a whole number from 0 up, not {cost!r}.")
    return int(cost) if cost <= MAX_LIMIT else MAX_LIMIT + 1
