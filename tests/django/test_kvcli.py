import io
import os
import pty
import subprocess
from types import SimpleNamespace

import pytest
from django.core.cache import cache
from django.core.management import CommandError, call_command

from support.projects import Project


@pytest.fixture
def kvcli(kv_client):
    def run(*words, script=""):
        output = io.StringIO()
        call_command("kvcli", *words, stdin=io.StringIO(script), stdout=output)
        return output.getvalue()

    return run


@pytest.fixture
def project(tmp_path):
    project = Project(tmp_path)
    yield project
    project.close(tmp_path)


def test_replies_are_readable(kvcli):
    assert kvcli("RPUSH", "list", "żółw", "", "(nil)", "a\nb") == "(integer) 4\n"
    assert kvcli("LRANGE", "list", "0", "-1") == '1) żółw\n2) ""\n3) "(nil)"\n4) "a\\nb"\n'
    assert kvcli("--raw", "LRANGE", "list", "-2", "-1") == "(nil)\na\nb\n"
    kvcli("ZADD", "zset", "1.5", "a")
    assert kvcli("ZRANGE", "zset", "0", "-1", "WITHSCORES") == "1) 1) a\n   2) (double) 1.5\n"
    kvcli("HSET", "hash", "a", "b")
    assert kvcli("HGETALL", "hash") == "1) a => b\n"
    assert kvcli("BLPOP", "absent", "0.01") == "(nil)\n"
    assert "\nredis_version:" in kvcli("info", "server")


def test_every_node_is_asked(kvcli):
    cache.set_many(dict.fromkeys(range(30), 1))
    lines = kvcli("--all-nodes", "--raw", "DBSIZE").splitlines()
    assert sum(int(line) for line in lines if not line.startswith("#")) == 30


def test_a_script_has_quotes_and_transactions(kvcli):
    script = '\ufeffSET k "a b\\xff"\r\n\r\nmulti\nAPPEND k !\nGET k\nexec\nMULTI\nDEL k\nDISCARD\n'
    assert "1) (integer) 5\n2) a b" in kvcli(script=script).replace('"', "")
    assert cache.execute("GET", "k") == b"a b\xff!"


@pytest.mark.parametrize(
    ("script", "error"),
    [
        ("INCRBY k x\nSET k 1", "not an integer"),
        ('SET k "1', "unbalanced quotes"),
        ("MULTI\nSET k 1", "MULTI had no EXEC"),
        ("MULTI\nINCRBY k x\nEXEC\nSET k 1", "not an integer"),
        ("SELECT 1\nSET k 1", "needs a connection of its own"),
    ],
)
def test_a_script_stops_at_its_first_error(kvcli, script, error):
    with pytest.raises(CommandError, match=error):
        kvcli(script=script)
    assert not cache.execute("EXISTS", "k")


def test_at_the_prompt_a_refused_command_spoils_its_transaction(kv_client, monkeypatch):
    lines = iter(["MULTI", "SELECT 1", "SET k 1", "EXEC", "quit"])
    monkeypatch.setattr("builtins.input", lambda prompt: next(lines))
    output = io.StringIO()
    call_command("kvcli", stdin=SimpleNamespace(isatty=lambda: True), stdout=output, stderr=output)
    assert "EXECABORT" in output.getvalue()
    assert not cache.execute("EXISTS", "k")


def test_the_prompt_outlives_errors_and_reaches_the_embedded_server(project):
    keyboard, terminal = pty.openpty()
    try:
        os.write(keyboard, b'NOPE\nSET k "\\x00\\xff"\nquit\n')
        output = project.run("manage.py", "kvcli", stdin=terminal)
    finally:
        os.close(keyboard)
        os.close(terminal)
    assert "default> (error) ERR unknown command" in output
    raw = project.spawn("manage.py", "kvcli", "--raw", "GET", "k", stdout=subprocess.PIPE)
    assert raw.stdout.buffer.read() == b"\x00\xff\n"
