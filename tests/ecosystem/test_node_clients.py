import json
import os
from pathlib import Path

import pytest

from support.programs import require

pytestmark = pytest.mark.ecosystem

NODE = Path(__file__).with_name("node")


@pytest.fixture
def use(run):
    if not (NODE / "node_modules").exists():
        give_up = pytest.fail if os.environ.get("CI") else pytest.skip
        give_up("the Node packages are missing: `make test-ecosystem` installs them")
    return lambda name: json.loads(run(require("node"), NODE / f"use_{name}.js"))


def test_ioredis(use):
    assert use("ioredis") == {"message": ["done", "7"], "results": {"7": "49"}}


def test_bullmq(use):
    assert use("bullmq") == {
        "results": [49, 9, 25, 14],
        "counts": {"completed": 7, "failed": 0, "waiting": 0},
    }
