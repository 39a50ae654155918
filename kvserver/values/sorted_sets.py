"""A sorted set: a ranking, and once it is large, an index from member to score."""

from __future__ import annotations

from array import array
from collections.abc import Collection
from operator import itemgetter
from typing import Final

from kvserver.config.settings import Integer, Size
from kvserver.values.base import Value
from kvserver.values.members import ELEMENT_MEMORY, MemberIndex, longest, total_length
from kvserver.values.ranking import Ranking, Run, RunTree, empty_run

MAX_LISTPACK_ENTRIES: Final = Integer(
    "zset-max-listpack-entries zset-max-ziplist-entries",
    128,
    "The most members in a sorted set labelled `listpack`.",
)
MAX_LISTPACK_VALUE: Final = Size(
    "zset-max-listpack-value zset-max-ziplist-value",
    64,
    "The longest member in a sorted set labelled `listpack`.",
)

_MOST_UNINDEXED: Final = 32
_OWN_MEMORY: Final = 360
_TREE_MEMORY: Final = 700
_SCORE_MEMORY: Final = 9
_INDEXED_ENTRY_MEMORY: Final = 36


class _Scores:
    """The score of each member, by its slot."""

    def __init__(self, index: MemberIndex, scores: array[float]) -> None:
        self.index = index
        self.scores = scores

    def remove(self, member: bytes) -> None:
        slot = self.index.slots[member]
        self.index.remove(slot)
        last = self.scores.pop()
        if slot < len(self.index.keys):
            self.scores[slot] = last


class SortedSet(Value):
    """Read `ranking` freely, but change it only through the methods here."""

    def __init__(self) -> None:
        super().__init__()
        self.ranking: Ranking = empty_run()
        self._lookup: _Scores | None = None
        self._compact = True
        self._unindexed_bytes = 0

    def type_name(self) -> str:
        return "zset"

    def encoding(self) -> str:
        return "listpack" if self._compact else "skiplist"

    def label_as_skiplist(self) -> None:
        self._compact = False

    def length(self) -> int:
        return self.ranking.size()

    def memory(self) -> int:
        size = self.ranking.size()
        if self._lookup is None:
            return _OWN_MEMORY + size * (ELEMENT_MEMORY + _SCORE_MEMORY) + self._unindexed_bytes
        return _TREE_MEMORY + size * _INDEXED_ENTRY_MEMORY + self._lookup.index.memory()

    def copy(self) -> SortedSet:
        twin = SortedSet()
        twin.ranking = self.ranking.copy()
        twin._compact = self._compact
        twin._unindexed_bytes = self._unindexed_bytes
        if self._lookup is not None:
            twin._lookup = _Scores(self._lookup.index.copy(), self._lookup.scores[:])
        return twin

    def shed(self, count: int) -> bool:
        return self.ranking.shed(count) or (
            self._lookup is not None and self._lookup.index.shed(count)
        )

    def entries(self) -> Run:
        """A copy of all the members and scores, lowest first."""
        return self.ranking.slice(0, self.length())

    def score(self, member: bytes) -> float | None:
        lookup = self._lookup
        if lookup is not None:
            slot = lookup.index.find(member)
            return None if slot < 0 else lookup.scores[slot]
        run = self.ranking
        assert isinstance(run, Run)
        return run.scores[run.members.index(member)] if member in run.members else None

    def add(self, member: bytes, score: float) -> None:
        """Add a member that is not here yet."""
        size = self.length()
        if size >= MAX_LISTPACK_ENTRIES.value or len(member) > MAX_LISTPACK_VALUE.value:
            self._compact = False
        score = self._stored(score)
        self.ranking.insert(score, member)
        if self._lookup is not None:
            self._lookup.index.add(member)
            self._lookup.scores.append(score)
        elif size < _MOST_UNINDEXED:
            self._unindexed_bytes += len(member)
        else:
            self._fill(self.entries())

    def move(self, member: bytes, previous: float, score: float) -> None:
        """Change a member's score from `previous`."""
        score = self._stored(score)
        lookup = self._lookup
        if lookup is not None:
            slot = lookup.index.slots[member]
            lookup.scores[slot] = score
            member = lookup.index.keys[slot]  # or the ranking would hold a second copy
        self.ranking.remove(previous, member)
        self.ranking.insert(score, member)

    def remove(self, member: bytes) -> bool:
        score = self.score(member)
        if score is None:
            return False
        self.ranking.remove(score, member)
        self._forget(member)
        return True

    def pop_ranks(self, start: int, stop: int) -> Run:
        removed = self.ranking.slice(start, stop)
        self.ranking.remove_ranks(start, stop)
        for member in removed.members:
            self._forget(member)
        return removed

    def unordered(self) -> Run:
        """The entries in no order, without a copy. It is stale after the next change."""
        if self._lookup is not None:
            return Run(self._lookup.scores, self._lookup.index.keys)
        assert isinstance(self.ranking, Run)
        return self.ranking

    def member_lookup(self) -> Collection[bytes]:
        """The members, for quick tests with `in`. It is stale after the next change."""
        return set(self.unordered().members) if self._lookup is None else self._lookup.index.slots

    def scan(self, cursor: int, count: int) -> tuple[int, Run]:
        if self._compact or self._lookup is None:
            return 0, self.entries()
        start, stop = self._lookup.index.scan(cursor, count)
        return start, self.unordered().slice(start, stop)

    def _stored(self, score: float) -> float:
        """Redis's listpack keeps whole scores as integers, so it has no negative zero."""
        return 0.0 if score == 0 and self._compact else score

    def _forget(self, member: bytes) -> None:
        if self._lookup is None:
            self._unindexed_bytes -= len(member)
        else:
            self._lookup.remove(member)

    def _fill(self, entries: Run) -> None:
        if entries.size() <= _MOST_UNINDEXED:
            self.ranking = entries
            self._unindexed_bytes = total_length(entries.members)
        else:
            self._lookup = _Scores(MemberIndex(entries.members.copy()), entries.scores[:])
            self.ranking = RunTree(entries)


def in_order(scores: dict[bytes, float]) -> Run:
    pairs = sorted(zip(scores.values(), scores, strict=True))
    return Run(array("d", map(itemgetter(0), pairs)), list(map(itemgetter(1), pairs)))


def sorted_set_of(entries: Run) -> SortedSet:
    """Takes the run over. Its entries must be distinct and in order, as `in_order` leaves them."""
    value = SortedSet()
    value._compact = (
        entries.size() <= MAX_LISTPACK_ENTRIES.value
        and longest(entries.members) <= MAX_LISTPACK_VALUE.value
    )
    if value._compact:
        entries.scores = array("d", map(value._stored, entries.scores))
    value._fill(entries)
    return value
