"""The embedded server under the programs that serve Django."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import pytest

from support.servers import free_port, wait_until

URLS = """
import os, time
from django.core.cache import cache
from django.http import JsonResponse
from django.urls import path
from django_kv.locks import Lock
from django_kv.transport import Command, get_client

def count(request):
    with Lock("count", wait=60, ttl=float(os.environ.get("LOCK_TTL", 30))):
        value = cache.get("count", 0) + 1
        time.sleep(0.005)
        cache.set("count", value)
    info = get_client().run(Command("INFO", "server")).decode()
    server = info.partition("process_id:")[2].split()[0]
    return JsonResponse({"count": value, "worker": os.getpid(), "server": server})

urlpatterns = [path("", count)]
"""

APPLICATIONS = """
from django.core.asgi import get_asgi_application
from django.core.wsgi import get_wsgi_application

wsgi, asgi = get_wsgi_application(), get_asgi_application()
"""

UWSGI = "import pyuwsgi, sys; pyuwsgi.run(sys.argv[1:])"
COMMANDS = {
    "gunicorn": "-m gunicorn -w 4 -b 127.0.0.1:{port} applications:wsgi",
    "gunicorn-preload": "-m gunicorn -w 4 --preload -b 127.0.0.1:{port} applications:wsgi",
    "uvicorn": "-m uvicorn --workers 2 --lifespan off --port {port} applications:asgi",
    "uwsgi": "run_uwsgi.py --master --processes 4 --threads 2 --die-on-term --virtualenv {prefix}"
    " --http-socket 127.0.0.1:{port} --module applications:wsgi --py-sys-executable /bin/false",
}


def get(port):
    with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/", timeout=60) as response:
        return json.load(response)


def first_reply(port):
    def attempt():
        try:
            return get(port)
        except HTTPError:
            raise
        except (OSError, HTTPException, json.JSONDecodeError):  # A reload can cut a reply short.
            return None

    return wait_until(attempt, timeout=60)


@pytest.mark.parametrize("name", COMMANDS)
def test_workers_share_one_cache_and_one_lock(project, name):
    project.configure({"DIR": str(project.data)}, DEBUG=False)
    project.write("urls.py", URLS)
    project.write("applications.py", APPLICATIONS)
    project.write("run_uwsgi.py", UWSGI)
    port = free_port()
    process = project.spawn(*COMMANDS[name].format(port=port, prefix=sys.prefix).split())
    replies = [first_reply(port)]

    def every_worker_has_served():
        with ThreadPoolExecutor(8) as pool:
            replies.extend(pool.map(get, [port] * 16))
        return len({reply["worker"] for reply in replies}) == (2 if name == "uvicorn" else 4)

    wait_until(every_worker_has_served, timeout=90)
    assert sorted(reply["count"] for reply in replies) == list(range(1, len(replies) + 1))
    assert len({reply["server"] for reply in replies}) == project.starts() == 1

    process.terminate()
    process.wait(60)
    assert project.worker()("cache.get('count')") == len(replies)
    assert project.starts() == 1


def test_it_outlives_a_reload_of_runserver(project):
    project.write("urls.py", URLS)
    port = free_port()
    # A reload in the middle of a request leaves the lock held.
    project.spawn("manage.py", "runserver", f"127.0.0.1:{port}", env={"LOCK_TTL": "2"})
    before = first_reply(port)

    def reloaded():
        # The reloader misses a change that comes before its first look at the files.
        (project.root / "urls.py").touch()
        return first_reply(port)["worker"] != before["worker"]

    wait_until(reloaded, timeout=60)
    after = first_reply(port)
    assert after["server"] == before["server"]
    assert after["count"] > before["count"]
