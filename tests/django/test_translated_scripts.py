"""django_kv's speed on kvserver depends on its scripts staying simple enough to be translated."""

from typing import get_args

from django.contrib.auth import SESSION_KEY
from django.core.cache import cache

from django_kv.locks import Lock, Semaphore
from django_kv.ratelimit import RateLimiter
from django_kv.ratelimit.limiter import Algorithm
from django_kv.sessions import SessionStore
from support.servers import NO_PERSISTENCE


def test_everyday_calls_never_enter_lua(start_server, use_cache):
    server = start_server(*NO_PERSISTENCE, "--lua-translate-after", 0)
    use_cache(server.url)

    cache.set("n", 1, tags=["numbers"])
    assert cache.incr("n") == 2
    for algorithm in get_args(Algorithm):
        limiter = RateLimiter("2/h;5/d", algorithm=algorithm)
        assert [limiter.hit("k").allowed for _ in range(3)] == [True, True, False]
    with Lock("a") as lock, Semaphore("a", 1) as permit:
        lock.fence()
        lock.extend()
        permit.extend()
        assert not Lock("a").acquire(wait=0.01)
        assert not Semaphore("a", 1).acquire(wait=0)
    session = SessionStore()
    for session[SESSION_KEY] in "12":
        session.save()

    wire = server.connect()
    stats, commands = wire.info("stats"), wire.info("commandstats")
    runs = 0
    for name in "eval", "evalsha":
        fields = dict(field.split("=") for field in commands[f"cmdstat_{name}"].split(","))
        runs += int(fields["calls"]) - int(fields["failed_calls"])
    assert int(stats["translated_script_runs"]) == runs > 20
    assert stats["translated_script_runs_given_up"] == "0"
