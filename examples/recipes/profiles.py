"""A hash as an object: each field changes alone, so concurrent updates do not undo each other."""

from dataclasses import dataclass
from itertools import chain

from django.core.cache import cache


@dataclass
class Profile:
    name: str = ""
    city: str = ""
    points: int = 0


def update(user_id, **fields):
    cache.execute("HSET", f"profile:{user_id}", *chain(*fields.items()))


def add_points(user_id, points):
    return cache.execute("HINCRBY", f"profile:{user_id}", "points", points)


def load(user_id):
    name, city, points = cache.execute("HMGET", f"profile:{user_id}", "name", "city", "points")
    return Profile((name or b"").decode(), (city or b"").decode(), int(points or 0))
