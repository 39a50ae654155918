import json

from celery import chord
from shop.celery import app, fail, square, total

outcome = {
    "single": square.delay(7).get(timeout=60),
    "chord": chord(square.s(n) for n in range(20))(total.s()).get(timeout=60),
    "delayed": square.apply_async([3], countdown=0.2, priority=5).get(timeout=60),
    "failure": repr(fail.delay().get(timeout=60, propagate=False)),
    "pings": [list(reply.values()) for reply in app.control.ping(timeout=60, limit=1)],
}
print(json.dumps(outcome))
