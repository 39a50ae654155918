"""`manage.py kvserver`."""

import socket
import tempfile

import pytest

from support.backends import KV_CACHE
from support.projects import has_ended
from support.servers import free_port, wait_until
from support.wire import Wire


def serve(project, *arguments):
    log = project.root / "foreground.log"
    with log.open("w") as output:
        process = project.spawn("manage.py", "kvserver", *arguments, stdout=output, stderr=output)
    wait_until(lambda: "Ready to accept" in log.read_text() or process.poll() is not None)
    assert process.poll() is None, log.read_text()
    return process


def test_it_serves_on_the_embedded_socket_and_is_never_replaced(project):
    process = serve(project, "--maxmemory-samples", "7", "--save", "")
    worker = project.worker()
    assert worker.server().pid == process.pid
    names = ["maxmemory-samples", "save", "shutdown-when-idle", "port", "maxmemory-policy"]
    assert worker(f"[setting(name) for name in {names}]") == ["7", "", "0", "0", "allkeys-lru"]

    project.configure({"SERVER": {"maxmemory-samples": 9}})
    assert project.worker().server().pid == process.pid
    assert "already in the foreground" in project.run("manage.py", "kvserver", status=1)


def test_it_takes_over_from_the_embedded_server_and_hands_back(project):
    worker = project.worker()
    embedded = worker.server()
    assert worker("ask('INCR', 'n')") == 1
    process = serve(project)
    assert has_ended(embedded)
    assert worker("ask('INCR', 'n'), int(info('process_id'))") == (2, process.pid)
    process.terminate()
    assert process.wait(30) == 0
    assert worker("ask('INCR', 'n')") == 3


@pytest.mark.parametrize("login", ["", ":s3%20cret@", "shop:s3%20cret@"])
def test_it_serves_at_the_location(project, login):
    port = free_port()
    project.configure(location=f"redis://{login}127.0.0.1:{port}/1")
    process = serve(project)
    server = project.worker().server()
    assert (server.pid, server.cwd()) == (process.pid, str(project.data))
    assert "cret" not in repr(server.cmdline())
    with Wire(("127.0.0.1", port)) as stranger:
        assert stranger("PING") == ("NOAUTH Authentication required." if login else b"PONG")


def test_a_file_overrides_the_settings_and_flags_override_both(project):
    options = {"SERVER": {"hz": 11, "timeout": 11, "maxmemory-samples": 11}}
    project.configure(options)
    project.write("my [own].conf", "timeout 22\nmaxmemory-samples 22\ndir /\n")
    serve(project, "my [own].conf", "--maxmemory-samples", "33")
    values = project.worker()("[setting(n) for n in ['hz', 'timeout', 'maxmemory-samples', 'dir']]")
    assert values == ["11", "22", "33", str(project.data)]


def test_it_serves_another_alias_and_evicts_for_all_that_share_it(project, tmp_path):
    port = free_port()
    project.configure(
        DEBUG=False,
        CACHES={
            "default": {"BACKEND": KV_CACHE, "KEY_PREFIX": "elsewhere"},
            "a": {"BACKEND": KV_CACHE, "KEY_PREFIX": "a", "LOCATION": f"redis://localhost:{port}"},
            "b": {
                "BACKEND": KV_CACHE,
                "KEY_PREFIX": "b",
                "LOCATION": f"redis://localhost:{port}/1",
            },
        },
    )
    assert "OPTIONS['DIR']" in project.run("manage.py", "kvserver", "--cache", "a", status=1)
    serve(project, "--cache", "a", "--dir", tmp_path, "--settings", "settings")
    with Wire(("127.0.0.1", port)) as wire:
        assert wire("CONFIG", "GET", "maxmemory-evict-only")[1] == b"a:[-0-9]*:* b:[-0-9]*:*"


@pytest.mark.parametrize(
    ("location", "arguments", "message"),
    [
        ("", ["--maxmemry", "1"], "--maxmemry: unknown directive; did you mean maxmemory?"),
        ("", ["--dir", "."], "Set OPTIONS['DIR'] instead"),
        ("", ["absent.conf"], "no configuration file absent.conf"),
        ("", ["--cache", "absent"], "CACHES needs an alias 'absent'"),
        ("redis+cluster://127.0.0.1:1", [], "not one server"),
    ],
)
def test_a_mistake_gets_one_line(project, location, arguments, message):
    project.configure(location=location)
    [line] = project.run("manage.py", "kvserver", *arguments, status=1).splitlines()
    assert message in line


def test_as_a_systemd_service_on_a_socket_of_its_own(project):
    with (
        tempfile.TemporaryDirectory() as runtime,
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
    ):
        systemd.settimeout(60)
        systemd.bind(f"{runtime}/notify")
        project.configure({"DIR": str(project.data)}, f"unix://{runtime}/kv.sock", DEBUG=False)
        command = ["manage.py", "kvserver", "--supervised", "systemd"]
        process = project.spawn(*command, env={"NOTIFY_SOCKET": f"{runtime}/notify"})
        wait_until(lambda: b"READY=1" in systemd.recv(999))
        assert project.worker().server().pid == process.pid
