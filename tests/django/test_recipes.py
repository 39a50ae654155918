"""Each recipe in examples/recipes."""

import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.cache import cache
from recipes import (
    bloom_filter,
    consumer_group,
    delay_queue,
    flash_sale,
    friends,
    leaderboard,
    one_time_codes,
    prize_draw,
    profiles,
    reliable_queue,
    view_counters,
)

from support.servers import wait_until

pytestmark = pytest.mark.usefixtures("kv_client")


def at_once(function, arguments):
    with ThreadPoolExecutor(8) as pool:
        return list(pool.map(function, arguments))


def crash(job):
    raise RuntimeError(job)


def test_a_flash_sale_cannot_oversell():
    flash_sale.open_sale("beans", 10)
    customers = [number // 2 for number in range(100)]
    outcomes = at_once(lambda customer: flash_sale.buy("beans", customer), customers)
    assert Counter(outcomes) == {"bought": 10, "already bought": 10, "sold out": 80}
    flash_sale.open_sale("beans", 10)
    assert flash_sale.buy("beans", "late") == flash_sale.buy("unopened", 1) == "sold out"


def test_a_tie_goes_to_whoever_got_there_first():
    for player, points in ("b", 3), ("c", 5), ("a:1", 5), ("b", 2), ("c", 0), ("d", 2**50 + 1):
        leaderboard.award(player, points)
    assert leaderboard.top(9) == [("d", 2**50 + 1), ("c", 5), ("a:1", 5), ("b", 5)]
    assert [leaderboard.rank(player) for player in ("d", "b", "nobody")] == [1, 4, None]


def test_the_job_of_a_crashed_worker_is_done_after_all():
    for job in "first", "second":
        reliable_queue.enqueue(job)
    with pytest.raises(RuntimeError):
        reliable_queue.work("w1", crash)
    reliable_queue.recover("w1")
    done = []
    while reliable_queue.work("w2", done.append, wait=0.01):
        reliable_queue.recover("w2")
    assert done == ["first", "second"]


def test_a_delayed_job_is_queued_once_when_it_is_due():
    for job, delay in ("later", 3600), ("soon", 0.05), ("overdue", -1):
        delay_queue.schedule(job, delay)
    promoted, done = [], []
    wait_until(lambda: promoted.append(delay_queue.promote()) or sum(promoted) == 2)
    while reliable_queue.work("w", done.append, wait=0.01):
        assert delay_queue.promote() == 0
    assert done == ["overdue", "soon"]


def test_a_consumer_takes_over_the_events_that_another_abandoned():
    consumer_group.create_group("mail")
    consumer_group.create_group("mail")
    consumer_group.publish({"order": 1})
    with pytest.raises(SystemExit):
        consumer_group.consume("mail", "dead", sys.exit)
    consumer_group.publish({"order": 2})
    seen = []
    consumer_group.consume("mail", "alive", seen.append)
    consumer_group.consume("mail", "alive", seen.append, abandoned_after=0)
    assert seen == [{"order": 2}, {"order": 1}]
    assert cache.execute("XPENDING", consumer_group.STREAM, "mail")[0] == 0


def test_an_event_that_always_fails_holds_up_no_other():
    consumer_group.create_group("mail")
    for event in "bad", "good":
        consumer_group.publish(event)
    seen = []
    consumer_group.consume("mail", "c", lambda e: crash(e) if e == "bad" else seen.append(e))
    assert seen == ["good"]
    assert cache.execute("XPENDING", consumer_group.STREAM, "mail")[0] == 1


def test_a_bloom_filter_and_cached_misses_spare_the_database():
    rows, loads = {number: f"row {number}" for number in range(100)}, []
    known = bloom_filter.BloomFilter("rows", capacity=100, error_rate=0.05)
    assert known.might_contain(7), "A filter that was never filled turns nobody away."
    known.fill(rows)

    def load(item):
        loads.append(item)
        return rows.get(item)

    for item in [*range(300)] * 2:
        assert bloom_filter.lookup(known, item, load) == rows.get(item)
    assert len(loads) == len(set(loads))
    assert 100 < len(loads) < 125


def test_a_code_works_once_and_not_after_three_guesses():
    code = one_time_codes.issue("a")
    assert 0 < cache.execute("TTL", "code:a") <= 300
    assert not one_time_codes.verify("b", code)
    assert sum(at_once(lambda _: one_time_codes.verify("a", code), range(8))) == 1
    for guesses, works in (2, True), (3, False):
        code = one_time_codes.issue("a")
        assert not any(one_time_codes.verify("a", "wrong") for _ in range(guesses))
        assert one_time_codes.verify("a", code) is works


def test_views_and_visitors_are_counted():
    at_once(lambda number: view_counters.count_view("home", number % 5), range(40))
    view_counters.count_view("about", 1)
    assert (view_counters.views("home"), view_counters.visitors("home")) == (40, 5)
    assert view_counters.most_viewed(5) == ["home", "about"]


def test_the_fields_of_a_profile_change_alone():
    assert profiles.load(1) == profiles.Profile()
    profiles.update(1, name="first", city="Kraków")
    at_once(lambda points: profiles.add_points(1, points), range(10))
    profiles.update(1, name="second")
    assert profiles.load(1) == profiles.Profile("second", "Kraków", 45)


def test_mutual_friends():
    for pair in "ac", "cb", "ad", "be":
        friends.befriend(*pair)
    assert friends.mutual_friends("a", "b") == {"c"}


def test_nobody_enters_or_wins_twice():
    assert [prize_draw.enter("mug", name) for name in "abca"] == [True, True, True, False]
    winners = prize_draw.pick_winners("mug", 2)
    assert len(winners) == 2
    assert not prize_draw.enter("mug", winners[0])
    assert sorted(winners + prize_draw.pick_winners("mug", 2)) == ["a", "b", "c"]
