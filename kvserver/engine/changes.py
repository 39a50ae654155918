"""Carries the store's feed of changes to everything that depends on it."""

from __future__ import annotations

from typing import TYPE_CHECKING, Final

from kvserver.config.settings import ConfigError, Parsed
from kvserver.store import feed
from kvserver.store.feed import Event, Feed

if TYPE_CHECKING:
    from kvserver.engine.engine import Engine

_BY_KEY: Final = 1 << 20
_BY_EVENT: Final = 1 << 21
_TYPE_LETTERS: Final = {
    "g": feed.GENERIC,
    "$": feed.STRING,
    "l": feed.LIST,
    "s": feed.SET,
    "h": feed.HASH,
    "z": feed.SORTED_SET,
    "x": feed.EXPIRY,
    "e": feed.EVICTION,
    "t": feed.STREAM,
    "d": feed.MODULE,
}
_LETTERS: Final = (
    {"A": sum(_TYPE_LETTERS.values())}
    | _TYPE_LETTERS
    | {"n": feed.CREATION, "K": _BY_KEY, "E": _BY_EVENT, "m": feed.MISS}
)


def _parse_classes(text: str) -> int:
    classes = 0
    for letter in text:
        if letter not in _LETTERS:
            raise ConfigError("Invalid event class character. Use 'Ag$lshzxeKEtmdn'.")
        classes |= _LETTERS[letter]
    return classes


def _show_classes(classes: int) -> str:
    text = ""
    for letter, bits in _LETTERS.items():
        if classes & bits == bits:
            text += letter
            classes &= ~bits
    return text


NOTIFY: Final = Parsed(
    "notify-keyspace-events",
    "",
    _parse_classes,
    _show_classes,
    "Which keyspace notifications to publish.",
)


class Changes(Feed):
    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def configure(self) -> None:
        self.engine.keyspace.notified_kinds = NOTIFY.value

    def key_changed(self, db: int, key: bytes) -> None:
        engine = self.engine
        if engine.transactions.watchers:
            engine.transactions.key_changed(db, key)
        if engine.tracking.clients:
            writer = engine.current
            by_command = writer is not None and engine.keyspace.changes != engine.recorded_changes
            engine.tracking.key_changed(key, writer.id if writer is not None and by_command else 0)
        self.key_ready(db, key)

    def key_ready(self, db: int, key: bytes) -> None:
        if self.engine.blocking.queues:
            self.engine.blocking.key_ready(db, key)

    def notify(self, db: int, key: bytes, event: Event) -> None:
        if NOTIFY.value & _BY_KEY:
            self.engine.pubsub.publish(b"__keyspace@%d__:%b" % (db, key), event.name)
        if NOTIFY.value & _BY_EVENT:
            self.engine.pubsub.publish(b"__keyevent@%d__:%b" % (db, event.name), key)

    def replicate(self, db: int, args: list[bytes]) -> None:
        effects = self.engine.effects
        effects.add_everywhere(db, args)
        if self.engine.current is None:
            effects.commit()

    def replacing(self, db: int) -> None:
        self.engine.transactions.replacing(self.engine.keyspace.databases[db])
        self.engine.blocking.database_replaced(db)

    def replaced(self) -> None:
        self.engine.tracking.everything_changed()
