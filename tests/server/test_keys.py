import random

import pytest

from support.servers import NO_PERSISTENCE, wait_until


def test_keys_of_any_type(both):
    both.run("""
        RANDOMKEY
        SET a 1 EX 100
        RANDOMKEY
        RPUSH list x y
        TYPE a
        TYPE list
        TYPE missing
        EXISTS a a list missing
        TOUCH a missing
        RENAME a b
        TTL b
        RENAME a b
        RENAME b b
        RENAMENX b b
        RENAMENX b list
        COPY list copy
        COPY list copy
        COPY b copy REPLACE
        TTL copy
        COPY b b
        COPY b b DB 1
        COPY b b DB 99
        COPY b b NONSENSE
        MOVE list 1
        MOVE b 1
        MOVE b 0
        MOVE b 16
        DBSIZE
        SWAPDB 0 1
        KEYS *
        SWAPDB 0 x
        SWAPDB 0 16
        SELECT 16
        SELECT 1
        DEL b copy missing
        UNLINK b
        FLUSHDB NOW
        FLUSHDB ASYNC
        SELECT 0
        DBSIZE
    """)


def test_expire_and_its_conditions(both):
    both.run("""
        EXPIRE missing 10
        TTL missing
        SET k v
        EXPIRE k 100 XX
        EXPIRE k 100 GT
        EXPIRE k 100 LT
        EXPIRE k 200 NX
        EXPIRE k 200 LT
        EXPIRE k 200 GT XX
        TTL k
        EXPIRE k 1 NX XX
        EXPIRE k 1 GT LT
        EXPIRE k 1 SOON
        EXPIRE k 9223372036854775807
        EXPIRE k -9223372036854775807
        PEXPIREAT k 9223372036854775807
        PEXPIRETIME k
        EXPIREAT k 99999999999
        EXPIRETIME k
        PERSIST k
        PERSIST k
        EXPIRETIME k
        PEXPIRE k -1
        EXISTS k
    """)


def test_an_expired_key_is_gone_before_anything_reclaims_it(start_server):
    kv = start_server(*NO_PERSISTENCE, "--enable-debug-command", "yes").connect()
    kv("DEBUG", "SET-ACTIVE-EXPIRE", 0)
    kv.pipeline(("SET", key, 5, "PX", 1) for key in "abcde")
    wait_until(lambda: kv("KEYS", "*") == [])
    assert kv("DBSIZE") == 5
    assert kv("GET", "a") is None
    assert kv("INCR", "b") == 1
    assert kv("SET", "c", "new", "KEEPTTL") == b"OK"
    assert [kv("TTL", "b"), kv("TTL", "c")] == [-1, -1]
    assert kv("DEL", "d") == 0
    assert sorted(kv("SCAN", 0)[1]) == [b"b", b"c"]


def test_active_expiry_takes_exactly_the_keys_that_are_due(kv):
    lifetimes = random.Random(1).choices([(), ("PX", 20), ("PX", 150), ("EX", 1000)], k=5000)
    kv.pipeline(("SET", number, "v", *lifetime) for number, lifetime in enumerate(lifetimes))
    lasting = {b"%d" % number for number, lifetime in enumerate(lifetimes) if "PX" not in lifetime}
    wait_until(lambda: kv("DBSIZE") == len(lasting))
    assert set(kv("KEYS", "*")) == lasting


def test_scan_misses_no_key_that_stays_while_others_come_and_go(kv):
    chance = random.Random(2)
    lasting = {b"stay:%d" % number for number in range(500)}
    passing = [b"go:%d" % number for number in range(3000)]
    everything = [*lasting, *passing]
    chance.shuffle(everything)
    kv.pipeline(("SET", key, "v") for key in everything)
    seen, cursor = set(), None
    while cursor != b"0":
        cursor, keys = kv("SCAN", cursor or 0, "COUNT", 25)
        assert len(keys) <= 25
        seen.update(keys)
        kv("DEL", *chance.sample(passing, 60))
        kv.pipeline(("SET", key, "v") for key in chance.sample(passing, 20))
    assert lasting <= seen


def test_scan_options(both):
    both.run("""
        SET text 1
        RPUSH list x
        SCAN 0 COUNT 100 MATCH t*
        SCAN 0 COUNT 100 TYPE LIST
        SCAN 0 COUNT 0
        SCAN 0 COUNT
        SCAN 0 SOON 1
        SCAN x
    """)


def test_glob_patterns_agree_with_redis(both):
    chance = random.Random(3)
    for _ in range(150):
        both("SET", "".join(chance.choices("abc-]^\\*", k=chance.randint(1, 4))), 1)
    for _ in range(600):
        both("KEYS", "".join(chance.choices("abc**?[]^-\\", k=chance.randint(1, 6))))


def test_a_pattern_that_would_backtrack_for_ever_is_answered(kv):
    kv("SET", "a" * 10_000, 1)
    assert kv("KEYS", "a*" * 500 + "b") == []
    assert kv("KEYS", "*?" * 500 + "a") == [b"a" * 10_000]


@pytest.mark.parametrize("replace", [("RENAME", "new", "live"), ("COPY", "new", "live", "REPLACE")])
def test_scan_misses_no_key_that_is_replaced_meanwhile(kv, replace):
    kv.pipeline(("SET", key, "v") for key in ["live", *range(50)])
    cursor, seen = kv("SCAN", 0, "COUNT", 5)
    while cursor != b"0":
        kv.pipeline([("SET", "new", "v"), replace])
        cursor, keys = kv("SCAN", cursor, "COUNT", 5)
        seen += keys
    assert b"live" in seen
