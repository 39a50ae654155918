"""Jobs for later: a sorted set, scored by when each is due, feeds the reliable queue."""

import time

from django.core.cache import cache

from recipes.reliable_queue import WAITING

DELAYED = "{jobs}:delayed"

PROMOTE = """
local due = redis.call('ZRANGE', KEYS[1], '-inf', ARGV[1], 'BYSCORE', 'LIMIT', 0, 100)
if #due > 0 then
  redis.call('RPUSH', KEYS[2], unpack(due))
  redis.call('ZREM', KEYS[1], unpack(due))
end
return #due
"""


def schedule(job, delay):
    """Scheduling a job again moves it."""
    cache.execute("ZADD", DELAYED, time.time() + delay, job)


def promote():
    """Queue up to 100 jobs that are due, and return how many. Any number of workers may call it."""
    return cache.eval(PROMOTE, [DELAYED, WAITING], [time.time()])
