from typing import Final

from kvserver import REDIS_VERSION
from kvserver.engine.client import SUBSCRIBED, Client
from kvserver.engine.command import Family
from kvserver.resp.errors import CommandError, wrong_arity
from kvserver.resp.numbers import to_int
from kvserver.resp.replies import OK, Reply, Status

command: Final = Family("connection", acl="connection")

PONG: Final = Status("PONG")
_ALWAYS: Final = "noscript loading stale fast no_auth allow_busy"


@command(
    "ping", -1, "fast while_subscribed", syntax="[message]", summary="Check the connection.",
    tips="request_policy:all_shards response_policy:all_succeeded",
)
def ping(client: Client, args: list[bytes]) -> Reply:
    if len(args) > 2:
        raise wrong_arity("ping")
    if client.states & SUBSCRIBED and not client.resp3:
        return [b"pong", b"".join(args[1:])]
    return args[1] if len(args) == 2 else PONG


@command("echo", 2, "loading stale fast", syntax="message", summary="Send a message back.")
def echo(client: Client, args: list[bytes]) -> Reply:
    return args[1]


@command("quit", -1, f"{_ALWAYS} unqueued while_subscribed", summary="Close the connection.")
def quit_(client: Client, args: list[bytes]) -> Reply:
    client.close_after_reply()
    return OK


@command("hello", -1, _ALWAYS, syntax="[protover]", summary="Choose a protocol.")
def hello(client: Client, args: list[bytes]) -> Reply:
    if len(args) > 1:
        version = to_int(args[1], "ERR Protocol version is not an integer or out of range")
        if version not in (2, 3):
            raise CommandError("NOPROTO unsupported protocol version")
        client.resp3 = version == 3
    return {
        "server": "redis",
        "version": REDIS_VERSION,
        "proto": 3 if client.resp3 else 2,
        "id": client.id,
        "mode": "standalone",
        "role": "replica" if client.engine.keyspace.is_replica else "master",
        "modules": [],
    }
