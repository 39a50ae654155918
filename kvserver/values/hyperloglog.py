"""HyperLogLog in Redis's byte format, so that a sketch moves between the two as a plain string.

A sketch is "HYLL", a byte for its encoding, three spare bytes, and a little-endian cached count
whose top bit marks it stale. Then come 16,384 registers. Dense, each takes six bits, lowest bit
first. Sparse, they are runs:

    00nnnnnn            n + 1 zeros
    01nnnnnn nnnnnnnn   n + 1 zeros
    1vvvvvnn            n + 1 registers that hold v + 1

Unpacked, "registers" here are one byte each.
"""

import math
import re
import struct
from binascii import a2b_base64, b2a_base64
from typing import Final

from kvserver.config.settings import Size
from kvserver.resp.errors import CommandError
from kvserver.resp.numbers import INT64_MAX

SPARSE_MAX_BYTES: Final = Size(
    "hll-sparse-max-bytes", 3000, "The size past which a HyperLogLog turns dense."
)

REGISTERS: Final = 16384
HEADER: Final = 16
EMPTY: Final = b"HYLL\x01" + bytes(11) + b"\x7f\xff"

_DENSE_SIZE: Final = HEADER + REGISTERS * 6 // 8
_CORRUPT: Final = "INVALIDOBJ Corrupted HLL object detected"
_INDEX_BITS: Final = 14
_MAX_RANK: Final = 51
_MAX_SPARSE_RANK: Final = 32
_LONG_ZEROS: Final = 0x40
_VALUES: Final = 0x80
_STALE: Final = 0x80

_SEED: Final = 0xADC83B19
_MULTIPLIER: Final = 0xC6A4A7935BD1E995
_WORD: Final = 2**64 - 1
_WORDS: Final = struct.Struct("<Q")

# Base64 splits bytes into groups of six bits too, though from the other end.
_BASE64: Final = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/"
_FROM_BASE64: Final = bytes.maketrans(_BASE64, bytes(range(64)))
_TO_BASE64: Final = bytes.maketrans(bytes(range(64)), _BASE64)
_HIGH_BITS: Final = int.from_bytes(b"\x80" * REGISTERS)
_NOT_ZERO: Final = re.compile(rb"[^\0]")


def check_header(sketch: bytes | bytearray) -> None:
    if (
        len(sketch) < HEADER
        or not sketch.startswith((b"HYLL\x00", b"HYLL\x01"))
        or (is_dense(sketch) and len(sketch) != _DENSE_SIZE)
    ):
        raise CommandError("WRONGTYPE Key is not a valid HyperLogLog string value.")


def is_dense(sketch: bytes | bytearray) -> bool:
    return sketch[4] == 0


def cached_count(sketch: bytes | bytearray) -> int | None:
    return None if sketch[HEADER - 1] & _STALE else int.from_bytes(sketch[8:HEADER], "little")


def cache_count(sketch: bytearray, count: int) -> None:
    sketch[8:HEADER] = count.to_bytes(8, "little")


def mark_stale(sketch: bytearray) -> None:
    sketch[HEADER - 1] |= _STALE


def observe(element: bytes) -> int:
    """The update that adds an element: its register's index above six bits of rank."""
    hashed = _murmur64a(element)
    rest = hashed >> _INDEX_BITS
    rank = (rest & -rest).bit_length() or _MAX_RANK
    return (hashed & (REGISTERS - 1)) << 6 | rank


def _murmur64a(data: bytes) -> int:
    state = _SEED ^ len(data) * _MULTIPLIER
    whole = len(data) & ~7
    for (word,) in _WORDS.iter_unpack(data[:whole]):
        mixed = word * _MULTIPLIER & _WORD
        state = (state ^ (mixed ^ mixed >> 47) * _MULTIPLIER) * _MULTIPLIER & _WORD
    if whole < len(data):
        state = (state ^ int.from_bytes(data[whole:], "little")) * _MULTIPLIER
    state &= _WORD
    state = (state ^ state >> 47) * _MULTIPLIER & _WORD
    return int(state ^ state >> 47)


def apply_updates(sketch: bytearray, updates: list[int]) -> int:
    """Raise registers, and return how many rose. A corrupt sketch is left as it was."""
    if is_dense(sketch):
        return _update_dense(sketch, updates)
    draft = sketch.copy()
    raised = _update_sparse(draft, sorted(updates))
    sketch[:] = draft
    return raised


def _update_dense(sketch: bytearray, updates: list[int]) -> int:
    raised = 0
    for update in updates:
        bit = HEADER * 8 + (update >> 6) * 6
        at, shift, rank = bit >> 3, bit & 7, update & 63
        straddles = shift > 2
        old = ((sketch[at + 1] << 8 if straddles else 0) | sketch[at]) >> shift & 63
        if rank > old:
            flips = (old ^ rank) << shift
            sketch[at] ^= flips & 255
            if straddles:
                sketch[at + 1] ^= flips >> 8
            raised += 1
    return raised


def _update_sparse(sketch: bytearray, updates: list[int]) -> int:
    """One pass over the runs serves all the updates, which are in order."""
    raised = 0
    before, before_first = HEADER, 0  # where the run before the one in hand starts, and its index
    for done, update in enumerate(updates):
        index, rank = update >> 6, update & 63
        at, first, size = before, before_first, len(sketch)
        while True:
            if at >= size:
                raise CommandError(_CORRUPT)
            code, width = sketch[at], 1
            if code >= _VALUES:
                span = (code & 3) + 1
            elif code < _LONG_ZEROS:
                span = code + 1
            else:
                span, width = _long_span(sketch, at), 2
            if first + span > index:
                break
            before, before_first = at, first
            at += width
            first += span
        old = (code >> 2 & 31) + 1 if code >= _VALUES else 0
        if rank <= old:
            continue
        runs = _run(old, index - first) + _run(rank, 1) + _run(old, first + span - index - 1)
        growth = len(runs) - width
        if rank > _MAX_SPARSE_RANK or (growth > 0 and size + growth > SPARSE_MAX_BYTES.value):
            make_dense(sketch)
            return raised + _update_dense(sketch, updates[done:])
        sketch[at : at + width] = runs
        _join_runs(sketch, before)
        raised += 1
    return raised


def _long_span(sketch: bytes | bytearray, at: int) -> int:
    if at + 1 == len(sketch):
        raise CommandError(_CORRUPT)
    return ((sketch[at] & 63) << 8 | sketch[at + 1]) + 1


def _run(value: int, span: int) -> bytes:
    if span == 0:
        return b""
    if value:
        return (_VALUES | (value - 1) << 2 & 127 | span - 1).to_bytes(1)
    return (span - 1).to_bytes(1) if span <= 64 else (_LONG_ZEROS << 8 | span - 1).to_bytes(2)


def _join_runs(sketch: bytearray, at: int) -> None:
    """Join neighbours of one value among the five runs that an update can have touched."""
    for _ in range(5):
        if at + 1 >= len(sketch):
            return
        code, following = sketch[at], sketch[at + 1]
        if code >= _VALUES and code >> 2 == following >> 2 and (code & 3) + (following & 3) < 3:
            sketch[at] = code + (following & 3) + 1
            del sketch[at + 1]
        else:
            at += 2 if _LONG_ZEROS <= code < _VALUES else 1


def sparse_runs(sketch: bytes | bytearray) -> list[tuple[int, int, int]]:
    """Each run's value, span and size in bytes."""
    runs: list[tuple[int, int, int]] = []
    at, total = HEADER, 0
    while at < len(sketch) and total <= REGISTERS:
        code, value, width = sketch[at], 0, 1
        if code >= _VALUES:
            value, span = (code >> 2 & 31) + 1, (code & 3) + 1
        elif code < _LONG_ZEROS:
            span = code + 1
        else:
            span, width = _long_span(sketch, at), 2
        runs.append((value, span, width))
        total += span
        at += width
    if total != REGISTERS:
        raise CommandError(_CORRUPT)
    return runs


def unpack(sketch: bytes | bytearray) -> bytes:
    if is_dense(sketch):
        return b2a_base64(sketch[: HEADER - 1 : -1], newline=False)[::-1].translate(_FROM_BASE64)
    registers, first = bytearray(REGISTERS), 0
    for value, span, _ in sparse_runs(sketch):
        if value:
            for index in range(first, first + span):
                registers[index] = value
        first += span
    return bytes(registers)


def pack_dense(sketch: bytearray, registers: bytes) -> None:
    sketch[4] = 0
    sketch[HEADER:] = a2b_base64(registers.translate(_TO_BASE64)[::-1])[::-1]


def make_dense(sketch: bytearray) -> None:
    pack_dense(sketch, unpack(sketch))


def union(sketches: list[bytes | bytearray]) -> bytes:
    """The highest value of each register. One long subtraction compares them all at once."""
    highest = 0
    for sketch in sketches:
        other = int.from_bytes(unpack(sketch))
        not_lower = ((other | _HIGH_BITS) - highest) & _HIGH_BITS
        highest ^= (highest ^ other) & (not_lower - (not_lower >> 7))
    return highest.to_bytes(REGISTERS)


def as_updates(registers: bytes) -> list[int]:
    return [match.start() << 6 | match[0][0] for match in _NOT_ZERO.finditer(registers)]


def estimate(registers: bytes) -> int:
    """The improved raw estimator of Otmar Ertl's "New cardinality estimation algorithms for
    HyperLogLog sketches", which is the one that Redis uses."""
    counts = [0] * (_MAX_RANK + 1)
    for rank in range(_MAX_RANK + 1):
        if rank in registers:
            # Deleting, not counting, leaves less to look at each time.
            rest = registers.translate(None, rank.to_bytes(1))
            counts[rank], registers = len(registers) - len(rest), rest
    if counts[0] == REGISTERS:
        return 0
    total = REGISTERS * _tau(1 - counts[_MAX_RANK] / REGISTERS)
    for rank in range(_MAX_RANK - 1, 0, -1):
        total = (total + counts[rank]) / 2
    total += REGISTERS * _sigma(counts[0] / REGISTERS)
    if total == 0:
        return INT64_MAX
    return min(math.floor(0.5 / math.log(2) * REGISTERS * REGISTERS / total + 0.5), INT64_MAX)


def _sigma(share: float) -> float:
    """x + the sum of x^(2^k) * 2^(k - 1), for k from 1."""
    total, weight = share, 1.0
    while share * weight > 0:
        share *= share
        total += share * weight
        weight *= 2
    return total


def _tau(share: float) -> float:
    """(1 - x - the sum of (1 - x^(2^-k))^2 * 2^-k, for k from 1) / 3."""
    if share == 0 or share == 1:
        return 0.0
    terms = [(1 - math.pow(share, 0.5**k)) ** 2 * 0.5**k for k in range(1, 64)]
    return (1 - share - math.fsum(terms)) / 3
