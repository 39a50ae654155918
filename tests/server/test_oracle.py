"""The harness itself must notice what it claims to."""

import pytest

from support.oracle import shape


def test_a_different_value_fails(both):
    both.ours("SET", "k", "a")
    both.redis("SET", "k", "b")
    with pytest.raises(AssertionError, match=r"kvserver: \$b'a'"):
        both("GET", "k")
    assert both("GET", "k", view=shape) == b"a"


def test_a_status_is_not_a_bulk_string(both):
    both.ours.send("PING")
    both.redis.send("ECHO", "PONG")
    with pytest.raises(AssertionError):
        both.read("PING")


def test_order_counts_unless_redis_leaves_it_open(both):
    keys = [f"key{number}" for number in range(30)]
    for key in keys:
        both("SET", key, key)
    both.run("MULTI \n KEYS * \n GET key1 \n EXEC")
    both.ours.send("MGET", *keys)
    both.redis.send("MGET", *reversed(keys))
    with pytest.raises(AssertionError):
        both.read("MGET", *keys)


def test_directives_are_set_on_both(both, configure_both):
    configure_both("proto-max-bulk-len", "1mb")
    assert "exceeds maximum" in both("SETRANGE", "k", 2**20, "x")
