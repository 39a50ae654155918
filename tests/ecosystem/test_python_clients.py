import json
import sys

import pytest

pytestmark = pytest.mark.ecosystem


@pytest.fixture
def use(run):
    return lambda name, *args: json.loads(run(sys.executable, "-m", f"use_{name}", *args))


def test_celery(use, spawn):
    spawn(sys.executable, "-m", "celery", "-A", "shop", "worker", "--pool", "threads", "--events")
    assert use("celery") == {
        "single": 49,
        "chord": 2470,
        "delayed": 9,
        "failure": "ValueError('out of stock')",
        "pings": [[{"ok": "pong"}]],
    }


def test_rq(use):
    assert use("rq") == {
        "results": [49, 6, 9],
        "failed": True,
        "error": "ValueError: out of stock",
        "waiting": 0,
    }


@pytest.mark.parametrize("layer", ["default", "pubsub"])
def test_channels(use, layer):
    assert use("channels", layer) == ["to both", "to both", "to one", "direct"]


@pytest.mark.parametrize("inside_out", ["", "yes"])
def test_cacheops(use, monkeypatch, inside_out):
    monkeypatch.setenv("CACHEOPS_INSIDEOUT", inside_out)
    assert use("cacheops") == {
        "first": [[5, 1], [9, 1]],
        "again": [[5, 0], [9, 0]],
        "after a save": [[4, 1], [9, 0]],
        "after invalidating the model": [[4, 1], [9, 1]],
    }


@pytest.mark.parametrize(
    ("alias", "extras"),
    [("builtin", {}), ("django-redis", {"extras": [False, True, True, ["basket", "visits"], 1]})],
)
def test_cache_backends(use, alias, extras):
    assert use("cache", alias) == extras | {
        "added": [False, True],
        "incremented": 6,
        "touched": True,
        "read": {"basket": {"tea": 2}, "visits": 6},
        "deleted": True,
        "after clear": [None, "kept"],
    }
