"""A prize draw: a set holds each entrant once, and SPOP never picks one twice."""

from django.core.cache import cache


def enter(draw, entrant):
    """Return False if they had entered already."""
    return cache.execute("SADD", f"draw:{draw}", entrant) == 1


def pick_winners(draw, count):
    return [name.decode() for name in cache.execute("SPOP", f"draw:{draw}", count)]
