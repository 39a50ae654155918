"""A stream's consumer group: each event goes to one consumer, and to another if that one dies."""

import json
import logging

from django.core.cache import cache

from django_kv.exceptions import ReplyError

STREAM = "events:orders"

logger = logging.getLogger(__name__)


def publish(event):
    cache.execute("XADD", STREAM, "MAXLEN", "~", 100_000, "*", "json", json.dumps(event))


def create_group(group):
    try:
        cache.execute("XGROUP", "CREATE", STREAM, group, 0, "MKSTREAM")
    except ReplyError as error:
        if error.code != "BUSYGROUP":
            raise


def consume(group, consumer, handle, abandoned_after=60):
    """Handle some events, those that others abandoned first. Return how many there were."""
    idle = int(abandoned_after * 1000)
    _, entries, _ = cache.execute("XAUTOCLAIM", STREAM, group, consumer, idle, 0, "COUNT", 10)
    if not entries:
        options = "COUNT", 10, "BLOCK", 1000, "STREAMS", STREAM, ">"
        streams = cache.execute("XREADGROUP", "GROUP", group, consumer, *options)
        entries = streams[STREAM.encode()] if streams else []
    for entry_id, (_, payload) in entries:
        try:
            handle(json.loads(payload))
        except Exception:
            # It stays pending and is tried again. The events behind it need not wait for that.
            logger.exception("Event %s failed.", entry_id.decode())
        else:
            cache.execute("XACK", STREAM, group, entry_id)
    return len(entries)
