import json
from datetime import timedelta

from django.conf import settings
from redis import Redis
from rq import Queue, Retry, Worker
from shop import jobs

queue = Queue(connection=Redis.from_url(settings.RQ_URL))
first = queue.enqueue(jobs.square, 7)
dependent = queue.enqueue(jobs.total, [1, 2, 3], depends_on=first)
failing = queue.enqueue(jobs.fail, retry=Retry(max=1))
scheduled = queue.enqueue_in(timedelta(seconds=-1), jobs.square, 3)

Worker([queue], connection=queue.connection).work(
    burst=True, with_scheduler=True, logging_level="CRITICAL"
)
outcome = {
    "results": [job.return_value() for job in (first, dependent, scheduled)],
    "failed": queue.failed_job_registry.get_job_ids() == [failing.id],
    "error": failing.latest_result().exc_string.splitlines()[-1],
    "waiting": queue.count,
}
print(json.dumps(outcome))
