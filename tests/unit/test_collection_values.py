"""Each structure against a plain Python model, at sizes that cross its internal thresholds."""

import random
import tracemalloc
from bisect import bisect_left, bisect_right
from collections import Counter

import pytest

from kvserver.values import geohash, ranking
from kvserver.values.hashes import Hash, hash_of
from kvserver.values.lists import List, list_of
from kvserver.values.sets import Set, set_of
from kvserver.values.sorted_sets import SortedSet, in_order, sorted_set_of
from kvserver.values.subsequence import common_length, common_runs

SEEDS = range(4)


@pytest.mark.parametrize("seed", SEEDS)
def test_list_follows_a_model(seed):
    rng = random.Random(seed)
    value, model = List(), []
    for _ in range(3000):
        element, left, count = b"%d" % rng.randrange(12), rng.random() < 0.5, rng.randrange(1, 6)
        places = [at for at, each in enumerate(model) if each == element][:: 1 if left else -1]
        match rng.randrange(12) if model else 11:
            case 0:
                assert value.pop(left) == model.pop(0 if left else -1)
            case 1:
                expected = [model.pop(0 if left else -1) for _ in range(min(count, len(model)))]
                assert value.pop_many(count, left) == expected
            case 2:
                at = rng.randint(0, len(model))
                value.insert(at, element)
                model.insert(at, element)
            case 3:
                assert value.remove(element, count, left) == len(places[:count])
                model = [each for at, each in enumerate(model) if at not in places[:count]]
            case 4:
                reach = rng.randrange(1, 200)
                near = [at for at in places if (at if left else len(model) - 1 - at) < reach]
                assert value.positions(element, count, reach, left) == near[:count]
            case _:
                value.push(element, left)
                model.insert(0 if left else len(model), element)
        assert value.elements() == model


@pytest.mark.parametrize("seed", SEEDS)
def test_sorted_set_follows_a_model(seed, monkeypatch):
    # Compiled code has these built in, and takes the test with its longer runs.
    monkeypatch.setattr(ranking, "_LONGEST_RUN", 16)
    monkeypatch.setattr(ranking, "_SHORTEST_RUN", 2)
    rng = random.Random(seed)
    scores = {b"%d" % n: float(rng.randrange(50)) for n in range(seed * 700)}
    value = sorted_set_of(in_order(scores))
    for step in range(1200):
        member, score = b"%d" % rng.randrange(3000), float(rng.randrange(50))
        assert value.score(member) == scores.get(member)
        if member not in scores:
            value.add(member, score)
            scores[member] = score
        elif step % 2:
            value.move(member, scores[member], score)
            scores[member] = score
        else:
            assert value.remove(member)
            del scores[member]

        pairs = sorted(zip(scores.values(), scores, strict=True))
        start = rng.randint(0, len(pairs))
        stop = min(start + rng.choice([1, 3, 40, 700]), len(pairs))
        assert value.ranking.rank(score, member) == bisect_left(pairs, (score, member))
        assert value.ranking.count_below_score(score, False) == bisect_left(pairs, (score,))
        assert value.ranking.count_below_score(score, True) == bisect_right(pairs, (score + 1,))
        if step % 150 == 149:
            found = value.pop_ranks(start, stop)
            for each in found.members:
                del scores[each]
            value = value.copy() if step % 300 == 299 else value
        else:
            found = value.ranking.slice(start, stop)
        assert list(zip(found.scores, found.members, strict=True)) == pairs[start:stop]
        assert value.length() == len(scores)


@pytest.mark.parametrize("seed", SEEDS)
def test_hash_follows_a_model_whatever_bytes_it_holds(seed):
    rng = random.Random(seed)
    # Values that look like names, and bytes that are or will become the separator.
    words = [b"", b"a", b"b", b"\xc1", b"a\xc1b", b"\xff", b"\xfe\xff", b"a\xffa", b"\x00"]
    for _ in range(30):
        value, model = Hash(), {}
        for _ in range(60):
            name = rng.choice(words)
            if rng.random() < 0.3:
                assert value.remove(name) == (model.pop(name, None) is not None)
            else:
                rare = rng.random() < 0.02
                contents = rng.choice([bytes(range(256)), b"x" * 5000] if rare else words)
                assert value.set(name, contents) == (name not in model)
                model[name] = contents
            assert [value.get(word) for word in words] == [model.get(word) for word in words]
            items = value.items()
            assert dict(zip(items[::2], items[1::2], strict=True)) == model
            assert value.length() == len(model)
            assert value.encoding() == "hashtable" or items[::2] == list(model)


def test_a_long_field_is_picked_no_more_often_than_a_short_one():
    value = hash_of([b"", b"", b"x" * 60, b"y" * 60, b"z", b""])
    picks = Counter(value.random_name() for _ in range(3000))
    assert picks.keys() == {b"", b"x" * 60, b"z"}
    assert min(picks.values()) > 800


def test_fields_expire_in_order_and_in_batches():
    value = hash_of([part for n in range(100) for part in (b"%d" % n, b"v")])
    for n in range(90):
        value.set_deadline(b"%d" % n, 1000 - n)
    value.set(b"89", b"kept")
    assert value.due == 912
    assert value.expire_fields(915, 2) == [b"88", b"87"]
    assert value.expire_fields(915, 10) == [b"86"]
    assert len(value.expire_fields(2000, 1000)) == 86
    assert (value.length(), value.due) == (11, 0)


def names(size):
    return [b"member:%d" % n for n in range(size)]


BUILDERS = {
    "list": lambda size: list_of(names(size)),
    "set": lambda size: set_of(names(size)),
    "hash": lambda size: hash_of(names(2 * size)),
    "zset": lambda size: sorted_set_of(in_order(dict.fromkeys(names(size), 1.0))),
}


@pytest.mark.parametrize("kind", BUILDERS)
@pytest.mark.parametrize("size", [3, 50, 3000])
def test_memory_is_near_what_python_allocates(kind, size):
    tracemalloc.start()
    try:
        values = [BUILDERS[kind](size) for _ in range(6000 // size)]
        allocated = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    # tracemalloc does not see the allocator round sizes up.
    assert 0.8 < sum(value.memory() for value in values) / allocated < 1.4


@pytest.mark.parametrize("kind", BUILDERS)
def test_a_large_value_is_freed_in_slices(kind):
    value = BUILDERS[kind](10_000)
    steps = 1
    while value.shed(1000):
        steps += 1
    assert 10 <= steps <= 25


def test_a_set_that_empties_gives_its_memory_back():
    value = set_of(names(20_000))
    while value.length() > 10:
        value.pop_random()
    assert value.memory() < 20 * Set().memory()
    assert all(value.has(member) for member in value.members())


@pytest.mark.parametrize("seed", SEEDS)
def test_an_area_holds_what_a_full_pass_finds(seed):
    rng = random.Random(seed)

    def place():
        longitude = rng.choice([rng.uniform(-180, 180), rng.uniform(179, 180), -179.99, 180])
        return longitude, rng.choice([rng.uniform(-85, 85), rng.uniform(84, 85), rng.random()])

    places = SortedSet()
    for member in names(300):
        places.add(member, float(geohash.to_score(*place())))
    for _ in range(40):
        centre, metres = place(), 10 ** rng.uniform(3, 7.5)
        hits = geohash.Area(centre, metres, metres, False).search(places.ranking, 1000)
        assert {hit.member for hit in hits} == {
            member
            for member in names(300)
            if geohash.distance(*centre, *geohash.to_place(places.score(member))) <= metres
        }


def test_common_subsequence_is_as_long_as_the_plain_table_says():
    rng = random.Random(0)
    for _ in range(100):
        first, second = (bytes(rng.choices(b"ab\x00\xff", k=rng.randrange(40))) for _ in "12")
        row = [0] * (len(second) + 1)
        for byte in first:
            above, row = row, [0]
            for at, other in enumerate(second):
                row.append(above[at] + 1 if byte == other else max(row[at], above[at + 1]))
        runs = common_runs(first, second)
        assert common_length(first, second) == sum(run[2] for run in runs) == row[-1]
        assert all(first[a : a + size] == second[b : b + size] for a, b, size in runs)
