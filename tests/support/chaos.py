"""Processes that compete for one lock and one limit, while they and their server are disturbed.

Each worker appends its events to one file, whose order is therefore the order in time.
"""

import os
import random
import signal
import subprocess
import sys
import time
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path

from support.servers import wait_until

TTL = 0.4


def work(location, journal_path, limit):
    from django.conf import settings

    from django_kv.exceptions import OutcomeUnknown, Unavailable
    from django_kv.locks import Lock, LockLost
    from django_kv.ratelimit import RateLimiter

    settings.configure(
        CACHES={"default": {"BACKEND": "django_kv.cache.KVCache", "LOCATION": location}}
    )
    journal = os.open(journal_path, os.O_WRONLY | os.O_APPEND)

    def record(event, detail=0):
        os.write(journal, f"{os.getpid()} {event} {detail}\n".encode())

    limiter, parent = RateLimiter(f"{limit}/d"), os.getppid()
    while os.getppid() == parent:
        try:
            record("hit")
            record("admitted" if limiter.hit("all") else "refused")
            with Lock("contended", ttl=TTL) as lock:
                record("enter", lock.fence())
                time.sleep(random.uniform(0, 0.01))
                record("leave")
            record("kept")
        except LockLost:
            record("lost")
        except Unavailable as error:
            record("outage", "sent" if isinstance(error, OutcomeUnknown) else "unsent")
            time.sleep(0.05)


@dataclass
class Outcome:
    holds: int = 0
    overlaps: int = 0
    silent_overlaps: int = 0
    fences: list = field(default_factory=list)
    hits: int = 0
    admitted: int = 0
    refused: int = 0

    @property
    def unanswered(self):
        """Hits that may have been charged, though their worker died or heard no reply."""
        return self.hits - self.admitted - self.refused


def read_journal(path):
    """A hold is sound if its worker left the block without being told of a loss."""
    outcome, holds, current, previous = Outcome(), [], {}, {}
    for position, line in enumerate(Path(path).read_text().split("\n")[:-1]):
        pid, event, detail = line.split()
        if event == "hit":
            outcome.hits += 1
            current.pop(pid, None)
        elif event in ("admitted", "refused"):
            setattr(outcome, event, getattr(outcome, event) + 1)
        elif detail == "unsent" and previous[pid] == "hit":
            outcome.hits -= 1
        elif event == "enter":
            current[pid] = {"enter": position, "fence": int(detail)}
            holds.append(current[pid])
        elif pid in current:
            current[pid][event] = position
        previous[pid] = event
    left = [hold for hold in holds if "leave" in hold]
    sound = [hold for hold in left if "kept" in hold or "outage" in hold]
    outcome.holds = len(holds)
    outcome.overlaps = sum(a["leave"] > b["enter"] for a, b in pairwise(left))
    outcome.silent_overlaps = sum(a["leave"] > b["enter"] for a, b in pairwise(sound))
    outcome.fences = [hold["fence"] for hold in sound]
    return outcome


def run(server, journal, *, rounds, limit, seed=0, workers=8):
    """Each round kills a worker, pauses the holder past its lease, and kills the server."""
    journal.touch()
    dice = random.Random(seed)
    command = [sys.executable, "-m", __name__, server.url, str(journal), str(limit)]
    paths = [str(Path(__file__).parents[1]), os.environ.get("PYTHONPATH", "")]
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(paths)}

    def spawn():
        return subprocess.Popen(command, env=environment)

    def entries():
        return [line for line in journal.read_text().split("\n")[:-1] if " enter " in line]

    def wait_for_progress():
        target = len(entries()) + dice.randint(3, 12)
        wait_until(lambda: len(entries()) >= target, timeout=60)

    def victim():
        holder = int(entries()[-1].split()[0])
        return next((each for each in pool if each.pid == holder), dice.choice(pool))

    def kill_worker():
        doomed = dice.choice([victim(), dice.choice(pool)])
        assert doomed.poll() is None, "a worker crashed"
        doomed.kill()
        doomed.wait()
        pool[pool.index(doomed)] = spawn()

    def pause_worker():
        paused = victim()
        paused.send_signal(signal.SIGSTOP)
        wait_for_progress()
        paused.send_signal(signal.SIGCONT)

    def restart_server():
        server.kill()
        server.start()

    pool = [spawn() for _ in range(workers)]
    try:
        wait_until(lambda: len({line.split()[0] for line in entries()}) == workers, timeout=120)
        for _ in range(rounds):
            for disturb in dice.sample([kill_worker, pause_worker, restart_server], 3):
                disturb()
                wait_for_progress()
        wait_until(lambda: " refused " in journal.read_text(), timeout=120)
        assert all(worker.poll() is None for worker in pool), "a worker crashed"
    finally:
        for worker in pool:
            worker.kill()
            worker.wait()
    return read_journal(journal)


if __name__ == "__main__":
    work(*sys.argv[1:])
