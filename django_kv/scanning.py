"""Walks over django_kv's own keys in steps that a web page can resume."""

from django_kv.transport import Client, Command, Primaries, Steps

KEYS_PER_STEP = 1000


def scan_own(client: Client, kind: str, cursor: str) -> Steps[tuple[str, list[str]]]:
    """Run one SCAN for the keys of a kind. Return the next cursor and the names after the kind.

    The cursor is empty at the start and at the end. A name may come up more than once.
    """
    nodes = yield Primaries()
    index, position = map(int, cursor.split("-")) if cursor else (0, 0)
    if index >= len(nodes):
        return "", []
    options = "MATCH", client.keys.own_glob(kind), "COUNT", KEYS_PER_STEP
    following, keys = yield Command("SCAN", position, *options, node=nodes[index], idempotent=True)
    index += following == b"0"
    names = [key.decode(errors="replace").removeprefix(client.keys.own(kind)) for key in keys]
    return f"{index}-{int(following)}" if index < len(nodes) else "", names
