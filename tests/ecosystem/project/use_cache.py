import json
import sys

from django.core.cache import caches

alias = sys.argv[1]
cache = caches[alias]
caches["default"].set("neighbour", "kept")
cache.set_many({"basket": {"tea": 2}, "visits": 1}, 100)
outcome = {
    "added": [cache.add("basket", None), cache.add("new", "value")],
    "incremented": cache.incr("visits", 5),
    "touched": cache.touch("basket", 500),
    "read": cache.get_many(["basket", "visits", "missing"]),
    "deleted": bool(cache.delete("new")),
}
if alias == "django-redis":
    with cache.lock("lock", timeout=60) as lock:
        outcome["extras"] = [
            cache.lock("lock").acquire(blocking=False),
            lock.extend(5),
            100 < cache.ttl("basket") <= 500,
            sorted(cache.iter_keys("*s*")),
            cache.delete_pattern("vis*"),
        ]
cache.clear()
outcome["after clear"] = [cache.get("basket"), caches["default"].get("neighbour")]
print(json.dumps(outcome))
