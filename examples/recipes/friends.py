"""Mutual friends are the intersection of two sets."""

from django.core.cache import cache


def key(person):
    # SINTER needs its sets on one node of a Cluster, and the braces put them there.
    return f"{{friends}}:{person}"


def befriend(one, other):
    pipeline = cache.pipeline(atomic=True)
    pipeline.command("SADD", key(one), other).command("SADD", key(other), one).execute()


def mutual_friends(one, other):
    return {name.decode() for name in cache.execute("SINTER", key(one), key(other))}
