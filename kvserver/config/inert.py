"""Directives of Redis that have no meaning here. They are accepted, and reported once."""

from kvserver.config.log import log
from kvserver.config.settings import INERT, SETTINGS, Flag

for _name in ["eviction", "expire", "server-del", "user-del", "user-flush"]:
    Flag(f"lazyfree-lazy-{_name}", False, "Large values are always freed in slices.", INERT)


def report_inert_directives() -> None:
    names = sorted(
        {each.name for each in SETTINGS.values() if each.flags & INERT and each.configured}
    )
    if names:
        log.warning("These directives have no effect in kvserver: %s", ", ".join(names))
