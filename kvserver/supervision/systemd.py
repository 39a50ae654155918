"""Tells systemd how the server is doing, by the protocol of sd_notify(3)."""

import os
import socket

from kvserver.config.log import log
from kvserver.config.settings import IMMUTABLE, Choice

SUPERVISED = Choice(
    "supervised",
    "no",
    "upstart systemd auto no",
    "With `systemd` or `auto`, report readiness to systemd. `upstart` is refused.",
    IMMUTABLE,
)


def is_supervised() -> bool:
    return SUPERVISED.value in ("systemd", "auto") and bool(os.environ.get("NOTIFY_SOCKET"))


def notify(*assignments: str) -> None:
    if not is_supervised():
        return
    address = os.environ["NOTIFY_SOCKET"]
    if address.startswith("@"):
        address = f"\0{address[1:]}"
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sock:
            sock.settimeout(1)
            sock.sendto("\n".join(assignments).encode(), address)
    except OSError as error:
        log.warning("Cannot notify systemd: %s", error)
