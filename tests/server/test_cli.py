import signal
import subprocess
import sys

import pytest

from kvserver import __version__


@pytest.mark.parametrize(
    ("flag", "start"), [("--help", "Usage: kvserver"), ("--version", f"kvserver {__version__} ")]
)
def test_help_and_version(flag, start, tmp_path):
    command = [sys.executable, "-m", "kvserver", flag]
    assert subprocess.check_output(command, cwd=tmp_path, text=True).startswith(start)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_exits_cleanly(start_server, number):
    server = start_server("--appendonly", "no")
    server.connect()("SET", "k", "v")
    server.process.send_signal(number)
    assert server.process.wait(30) == 0
    assert "Traceback" not in server.log
    assert server.start().connect()("GET", "k") == b"v"
