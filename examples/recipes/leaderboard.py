"""A leaderboard whose ties go to whoever got there first.

A sorted set orders equal scores by member, so each member starts with a ticket from a counter.
Scores are stored negated, which puts the best first and leaves the tickets in rising order.
"""

from django.core.cache import cache

KEYS = ["{leaderboard}:ranking", "{leaderboard}:members", "{leaderboard}:tickets"]
RANKING, MEMBERS, TICKETS = KEYS

AWARD = """
local ranking, members, tickets = unpack(KEYS)
local old = redis.call('HGET', members, ARGV[1])
local score = (old and redis.call('ZSCORE', ranking, old) or 0) - ARGV[2]
local new = string.format('%016d:', redis.call('INCR', tickets)) .. ARGV[1]
if old then redis.call('ZREM', ranking, old) end
redis.call('ZADD', ranking, score, new)
redis.call('HSET', members, ARGV[1], new)
"""

RANK = "return redis.call('ZRANK', KEYS[1], redis.call('HGET', KEYS[2], ARGV[1]) or '')"


def award(player, points):
    if points:
        cache.eval(AWARD, KEYS, [player, points])


def top(count):
    rows = cache.execute("ZRANGE", RANKING, 0, count - 1, "WITHSCORES") if count else []
    return [(member.decode().partition(":")[2], -int(score)) for member, score in rows]


def rank(player):
    """1 for the leader, and None for a stranger."""
    position = cache.eval(RANK, KEYS, [player])
    return None if position is None else position + 1
