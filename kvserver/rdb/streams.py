"""Reads and writes streams.

Entries are kept in listpacks. Each starts with the counts of its live and deleted entries and a
list of field names. An entry gives its ID relative to the listpack's, and omits names that match.
"""

from typing import Final

from kvserver.rdb.format import STREAM_1, STREAM_3, RdbError
from kvserver.rdb.listpack import ListpackBuilder, to_number, unpack_listpack
from kvserver.rdb.reader import Reader
from kvserver.rdb.writer import Writer
from kvserver.values.members import total_length
from kvserver.values.stream_groups import UNKNOWN, Group
from kvserver.values.stream_ids import MAX_PART
from kvserver.values.streams import Stream

_DELETED: Final = 1
_SAME_NAMES: Final = 2
_ID_BYTES: Final = 16
_SIGN: Final = 2**63
_ENTRIES_PER_LISTPACK: Final = 100
# In memory each entry has its own names, so a small listpack could stand for any amount.
_MAX_EXPANSION: Final = 256
_DAMAGED: Final = "the entries of a stream are damaged"


def write_stream(writer: Writer, stream: Stream) -> None:
    """As type STREAM_2, which has no room for when a consumer was last active."""
    step = _ENTRIES_PER_LISTPACK
    writer.length(sum((len(node.ids) + step - 1) // step for node in stream.nodes))
    for node in stream.nodes:
        entries = node.fields()
        for start in range(0, len(entries), step):
            writer.string(_id_bytes(node.ids[start]))
            writer.string(_pack(node.ids[start : start + step], entries[start : start + step]))
    writer.length(stream.length())
    for id_ in (stream.last_id, stream.first_id(), stream.max_deleted_id):
        _write_id(writer, id_)
    writer.length(stream.entries_added & MAX_PART)
    writer.length(len(stream.groups))
    for group in stream.sorted_groups():
        _write_group(writer, group)


def _pack(ids: list[int], entries: list[list[bytes]]) -> bytes:
    origin, names = ids[0], entries[0][::2]
    pack = ListpackBuilder()
    for number in (len(ids), 0, len(names)):
        pack.integer(number)
    for name in names:
        pack.string(name)
    pack.integer(0)
    for id_, fields in zip(ids, entries, strict=True):
        same_names = fields[::2] == names
        pack.integer(_SAME_NAMES if same_names else 0)
        pack.integer(_signed((id_ >> 64) - (origin >> 64)))
        pack.integer(_signed(id_ - origin))
        if not same_names:
            pack.integer(len(fields) // 2)
        for string in fields[1::2] if same_names else fields:
            pack.string(string)
        pack.integer(len(names) + 3 if same_names else len(fields) + 4)
    return pack.finish()


def _write_group(writer: Writer, group: Group) -> None:
    writer.string(group.name)
    _write_id(writer, group.last_id)
    writer.length(group.entries_read & MAX_PART)
    writer.length(len(group.deliveries))
    for id_ in group.pending.all():
        delivery = group.deliveries[id_]
        writer.raw(_id_bytes(id_))
        writer.int64(delivery.time)
        writer.length(delivery.count & MAX_PART)
    writer.length(len(group.consumers))
    for consumer in group.sorted_consumers():
        writer.string(consumer.name)
        writer.int64(consumer.seen_at)
        writer.length(consumer.pending.size)
        for id_ in consumer.pending.all():
            writer.raw(_id_bytes(id_))


def _write_id(writer: Writer, id_: int) -> None:
    writer.length(id_ >> 64)
    writer.length(id_ & MAX_PART)


def _id_bytes(id_: int) -> bytes:
    return id_.to_bytes(_ID_BYTES, "big")


def _signed(number: int) -> int:
    """As C's int64_t would hold it."""
    return number if 0 <= number < 2**31 else ((number + _SIGN) & MAX_PART) - _SIGN


def read_stream(reader: Reader, kind: int) -> Stream:
    stream = Stream()
    for _ in range(reader.count()):
        origin = reader.string()
        if len(origin) != _ID_BYTES:
            raise RdbError(_DAMAGED)
        _unpack(stream, int.from_bytes(origin, "big"), reader.string())
    length = reader.length()
    stream.last_id = _read_id(reader)
    if length != stream.length() or stream.last_id < stream.top_id():
        raise RdbError("the length or last ID of a stream does not match its entries")
    if kind != STREAM_1:
        _read_id(reader)  # the first entry's
        stream.max_deleted_id = _read_id(reader)
        stream.entries_added = _signed(reader.length())
    for _ in range(reader.count()):
        _read_group(reader, stream, kind)
    return stream


class _Elements:
    def __init__(self, elements: list[bytes]) -> None:
        self.elements = elements
        self.position = 0

    def take(self, count: int) -> list[bytes]:
        start = self.position
        self.position += count
        if count < 1 or self.position > len(self.elements):
            raise RdbError(_DAMAGED)
        return self.elements[start : self.position]

    def number(self) -> int:
        return to_number(self.take(1)[0])


def _unpack(stream: Stream, origin: int, listpack: bytes) -> None:
    elements = _Elements(unpack_listpack(listpack))
    count = elements.number() + elements.number()
    names = elements.take(elements.number())
    if elements.number() != 0:
        raise RdbError(_DAMAGED)
    if count * total_length(names) > _MAX_EXPANSION * len(listpack):
        raise RdbError(
            f"the field names in a stream's node repeat to over {_MAX_EXPANSION} times its size"
        )
    for _ in range(count):
        start = elements.position
        flags = elements.number()
        milliseconds = ((origin >> 64) + elements.number()) & MAX_PART
        id_ = milliseconds << 64 | ((origin + elements.number()) & MAX_PART)
        if flags & _SAME_NAMES:
            fields = names * 2
            fields[::2] = names
            fields[1::2] = elements.take(len(names))
        else:
            fields = elements.take(2 * elements.number())
        size = elements.position - start
        if elements.number() != size:
            raise RdbError(_DAMAGED)
        if not flags & _DELETED:
            if id_ <= stream.last_id:
                raise RdbError("the entries of a stream are out of order")
            stream.append(id_, fields)
    if elements.position != len(elements.elements):
        raise RdbError(_DAMAGED)


def _read_group(reader: Reader, stream: Stream, kind: int) -> None:
    name = reader.string()
    last_id = _read_id(reader)
    entries_read = stream.entries_up_to(last_id) if kind == STREAM_1 else _signed(reader.length())
    if name in stream.groups:
        raise RdbError("a stream has a group twice")
    group = stream.add_group(name, last_id, max(entries_read, UNKNOWN))
    pending = reader.count()
    unowned: dict[int, tuple[int, int]] = {}
    for _ in range(pending):
        id_ = int.from_bytes(reader.raw(_ID_BYTES), "big")
        unowned[id_] = (reader.int64(), _signed(reader.length()))
    for _ in range(reader.count()):
        _read_consumer(reader, group, unowned, kind)
    if len(group.deliveries) != pending:
        raise RdbError("a stream has a pending entry with no consumer")


def _read_consumer(
    reader: Reader, group: Group, unowned: dict[int, tuple[int, int]], kind: int
) -> None:
    name = reader.string()
    if name in group.consumers:
        raise RdbError("a stream's group has a consumer twice")
    consumer = group.add_consumer(name, reader.int64())
    consumer.active_at = reader.int64() if kind == STREAM_3 else consumer.seen_at
    for _ in range(reader.count()):
        id_ = int.from_bytes(reader.raw(_ID_BYTES), "big")
        if id_ not in unowned:
            raise RdbError("a stream's consumer has an entry that is not pending")
        time, count = unowned.pop(id_)
        group.deliver(id_, consumer, time, count)


def _read_id(reader: Reader) -> int:
    return reader.length() << 64 | reader.length()
