"""What the server does not take over from the worker that starts it."""

import os
import stat
import sys

import pytest

from support.projects import Project


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("site"))
    yield project
    project.close(within=project.root)


@pytest.fixture(scope="module")
def worker(project):
    project.configure({"PASSWORD": "hunter2", "SERVER": {"requirepass": "hunter2"}})
    project.write("resource/__init__.py", "")  # which would hide the standard library's
    worker = project.worker(umask=0, env={"DATABASE_URL": "postgres://hunter2"})
    assert worker("sys.executable = '/usr/sbin/uwsgi'\nask('PING')") == b"PONG"
    return worker


def test_it_runs_on_python(worker):
    assert os.path.samefile(worker.server().cmdline()[0], sys.executable)


def test_the_worker_never_imports_the_server(worker):
    assert worker("sorted({'gevent', 'lupa', 'kvserver.server'} & sys.modules.keys())") == []


def test_only_the_owner_can_reach_it(project, worker):
    for path in project.data, project.data / "kvserver.sock", project.data / "kvserver.log":
        assert stat.S_IMODE(path.stat().st_mode) & 0o077 == 0
    assert worker.server().net_connections("inet") == []


def test_it_inherits_no_secret(project, worker):
    server = worker.server()
    assert "hunter2" not in repr([server.environ(), server.cmdline()])
    assert "DJANGO_SETTINGS_MODULE" not in server.environ()
    files = [path for path in project.data.rglob("*") if path.is_file()]
    assert not any(b"hunter2" in path.read_bytes() for path in files)
