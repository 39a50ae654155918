import os
from typing import Final

from kvserver import REDIS_VERSION, __version__
from kvserver.engine.client import Client
from kvserver.engine.command import Family, all_commands
from kvserver.engine.engine import Engine
from kvserver.engine.info import SECTIONS, Fields, info_fields
from kvserver.resp.replies import Reply, Verbatim

command: Final = Family("server")


@command(
    "info", -1, "loading stale", syntax="[section [section ...]]", acl="dangerous",
    summary="Report the server's state and statistics.",
)
def info(client: Client, args: list[bytes]) -> Reply:
    wanted = {arg.lower() for arg in args[1:]}
    blocks = []
    for title, sources in SECTIONS.items():
        if not wanted or wanted & {title.lower().encode(), b"all", b"everything"}:
            fields = [pair for source in sources for pair in source(client.engine).items()]
            blocks.append(f"# {title}\r\n" + "".join(f"{k}:{v}\r\n" for k, v in fields))
    return Verbatim("\r\n".join(blocks))


@command("time", 1, "loading stale fast", summary="The server's clock.")
def time_(client: Client, args: list[bytes]) -> Reply:
    microseconds = int(client.engine.keyspace.precise_now * 1_000_000)
    return [b"%d" % part for part in divmod(microseconds, 1_000_000)]


@info_fields("Server")
def _server(engine: Engine) -> Fields:
    return {
        "redis_version": REDIS_VERSION,
        "kvserver_version": __version__,
        "process_id": os.getpid(),
    }


@info_fields("Clients")
def _clients(engine: Engine) -> Fields:
    return {
        "connected_clients": len(engine.clients),
        "blocked_clients": len(engine.blocking.clients) + len(engine.pause.postponed),
    }


@info_fields("Commandstats")
def _commandstats(engine: Engine) -> Fields:
    return {
        f"cmdstat_{each.name}": f"calls={stats.calls},usec={stats.microseconds},usec_per_call="
        f"{stats.microseconds / (stats.calls or 1):.2f},rejected_calls={stats.rejected},"
        f"failed_calls={stats.failed}"
        for each in all_commands()
        if (stats := each.stats).calls or stats.rejected or stats.failed
    }
