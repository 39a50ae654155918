"""How django_kv talks to a server. See docs/client-design.md."""

from django_kv.transport.client import Client
from django_kv.transport.operations import (
    Batch,
    Call,
    Command,
    Operation,
    Primaries,
    Read,
    Scan,
    Script,
    Sleep,
    Steps,
    Write,
    on_every_primary,
)
from django_kv.transport.registry import disconnect_all, get_client

__all__ = [
    "Batch",
    "Call",
    "Client",
    "Command",
    "Operation",
    "Primaries",
    "Read",
    "Scan",
    "Script",
    "Sleep",
    "Steps",
    "Write",
    "disconnect_all",
    "get_client",
    "on_every_primary",
]
