from typing import Final

from kvserver.config.settings import SETTINGS, ConfigError
from kvserver.engine.client import Client
from kvserver.engine.command import Family, all_commands
from kvserver.engine.stats import CommandStats, Stats
from kvserver.resp.errors import CommandError
from kvserver.resp.replies import OK, Reply
from kvserver.resp.text import to_text
from kvserver.values.glob import compile_glob

command: Final = Family("server")

_FLAGS: Final = "admin noscript loading stale"

command.container("config", "Read and change directives.")


@command("config get", -3, _FLAGS, syntax="pattern [pattern ...]", summary="Read directives.")
def config_get(client: Client, args: list[bytes]) -> Reply:
    globs = [compile_glob(pattern.lower()) for pattern in args[2:]]
    return {
        name: setting.text()
        for name, setting in SETTINGS.items()
        if any(glob.matches(name.encode()) for glob in globs)
    }


@command("config set", -4, _FLAGS, syntax="name value [name value ...]", summary="Set directives.")
def config_set(client: Client, args: list[bytes]) -> Reply:
    for name, value in zip(map(to_text, args[2::2]), map(to_text, args[3::2]), strict=False):
        setting = SETTINGS.get(name.lower())
        if setting is None:
            raise CommandError(
                f"ERR Unknown option or number of arguments for CONFIG SET - '{name}'"
            )
        try:
            setting.assign(value)
            for listener in setting.listeners:
                listener()
        except ConfigError as error:
            raise CommandError(
                f"ERR CONFIG SET failed (possibly related to argument '{name}') - {error}"
            ) from None
    return OK


@command("config resetstat", 2, _FLAGS, summary="Zero the counters that INFO shows.")
def config_resetstat(client: Client, args: list[bytes]) -> Reply:
    engine = client.engine
    engine.stats = Stats()
    for each in all_commands():
        each.stats = CommandStats()
    engine.keyspace.reset_stats()
    for listener in engine.on_reset_stats:
        listener()
    return OK
