"""A prize draw: one set admits each entrant once, and SPOP takes the winners out of another."""

from django.core.cache import cache

ENTER = "return redis.call('SADD', KEYS[1], ARGV[1]) == 1 and redis.call('SADD', KEYS[2], ARGV[1])"


def keys(draw):
    return [f"draw:{{{draw}}}:entrants", f"draw:{{{draw}}}:hat"]


def enter(draw, entrant):
    """Return False if they had entered already, even if they have since won."""
    return cache.eval(ENTER, keys(draw), [entrant]) == 1


def pick_winners(draw, count):
    return [name.decode() for name in cache.execute("SPOP", keys(draw)[1], count)]
