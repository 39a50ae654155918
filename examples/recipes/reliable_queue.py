"""A queue that loses no job: BLMOVE keeps each one in its worker's list until it is done."""

from django.core.cache import cache

WAITING = "{jobs}:waiting"


def taken_by(worker):
    return f"{{jobs}}:taken:{worker}"


def enqueue(job):
    cache.execute("RPUSH", WAITING, job)


def work(worker, handle, wait=5):
    """Handle one job, or return False if none comes in `wait` seconds."""
    job = cache.execute("BLMOVE", WAITING, taken_by(worker), "LEFT", "RIGHT", wait)
    if job is None:
        return False
    handle(job.decode())
    cache.execute("LREM", taken_by(worker), -1, job)
    return True


def recover(worker):
    """Put back what a worker left unfinished. Call it as that worker starts."""
    while cache.execute("LMOVE", taken_by(worker), WAITING, "RIGHT", "LEFT") is not None:
        pass
