import os
from typing import Final

from kvserver.engine.client import Client
from kvserver.engine.command import Family
from kvserver.engine.engine import Engine
from kvserver.engine.info import Fields, human_size, info_fields
from kvserver.engine.keyspec import one_key
from kvserver.resp.arguments import Arguments
from kvserver.resp.errors import SYNTAX, CommandError
from kvserver.resp.replies import Reply
from kvserver.store.eviction import MAX_MEMORY, POLICY
from kvserver.store.table import ROW_MEMORY
from kvserver.values.base import bytes_memory

command: Final = Family("server")

command.container("memory", "See where the memory goes.")


@command(
    "memory usage", -3, "readonly", one_key("RO", at=2), syntax="key [SAMPLES count]",
    summary="The bytes that a key and its value take.",
    differences="The size is kept as the value changes, so SAMPLES is accepted and not needed.",
)
def usage(client: Client, args: list[bytes]) -> Reply:
    words = Arguments(args, 3)
    while words.remaining:
        if not words.accept(b"SAMPLES") or words.integer() < 0:
            raise CommandError(SYNTAX)
    value = client.db.peek(args[2])
    if value is None:
        return None
    size = bytes_memory(value) if isinstance(value, bytes) else value.memory()
    return ROW_MEMORY + bytes_memory(args[2]) + size


@info_fields("Memory")
def _memory(engine: Engine) -> Fields:
    keyspace = engine.keyspace
    return {
        "used_memory": keyspace.used_memory,
        "used_memory_human": human_size(keyspace.used_memory),
        "total_system_memory": os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"),
        "maxmemory": MAX_MEMORY.value,
        "maxmemory_human": human_size(MAX_MEMORY.value),
        "maxmemory_policy": POLICY.value,
        "lazyfree_pending_objects": keyspace.disposal.pending,
        "lazyfreed_objects": keyspace.disposal.freed,
    }
