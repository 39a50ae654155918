"""Starts kvserver and redis-server as real processes on loopback."""

import socket
import subprocess
import sys
import time
from pathlib import Path

from support.programs import require
from support.wire import Error, Wire

NO_PERSISTENCE = ("--save", "", "--appendonly", "no")


def free_port():
    """It is left in TIME_WAIT: a server can bind it, but for a minute nobody else is given it."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = listener.getsockname()
        with socket.create_connection(address):
            listener.accept()[0].close()
        return address[1]


def wait_until(condition, timeout=30):
    """Poll until `condition()` is true, and return its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {timeout} s: {condition}"
        time.sleep(0.01)
    return value


class Server:
    """One server process. `kind` is "kvserver" or "redis"; `flags` use redis-server's syntax."""

    def __init__(self, kind, directory, *flags, config=None, port=None):
        self.kind = kind
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        self.port = port or free_port()
        self.address = ("127.0.0.1", self.port)
        self.url = f"redis://127.0.0.1:{self.port}"
        program = [require("redis-server")] if kind == "redis" else [sys.executable, "-m", kind]
        defaults = ["--bind", "127.0.0.1", "--port", self.port, "--dir", self.directory]
        self.command = [*program, *map(str, [*([config] if config else []), *defaults, *flags])]
        self.process = None
        self._log_path = self.directory.with_name(f"{self.directory.name}-{self.port}.log")
        self._wires = []

    @property
    def log(self):
        return self._log_path.read_text(errors="replace")

    def spawn(self):
        """Start the process without waiting for it."""
        with self._log_path.open("ab") as log:
            self.process = subprocess.Popen(
                self.command, cwd=self.directory, stdout=log, stderr=subprocess.STDOUT
            )
        return self

    def start(self):
        self.spawn()
        wait_until(self._is_ready, timeout=60)
        return self

    def connect(self, protocol=2):
        wire = Wire(self.address)
        self._wires.append(wire)
        if protocol == 3:
            wire("HELLO", 3)
        return wire

    def stop(self):
        """Shut down cleanly, and return the exit status."""
        self.process.terminate()
        return self._wait()

    def kill(self):
        self.process.kill()
        self._wait()

    def _wait(self):
        status = self.process.wait(60)
        while self._wires:
            self._wires.pop().close()
        return status

    def _is_ready(self):
        assert self.process.poll() is None, f"{self.kind} exited:\n{self.log}"
        try:
            with Wire(self.address) as wire:
                reply = wire("PING")
        except OSError:
            return False
        return not (isinstance(reply, Error) and reply.startswith("LOADING"))

    def __enter__(self):
        return self.start()

    def __exit__(self, *exc_info):
        self.kill()
