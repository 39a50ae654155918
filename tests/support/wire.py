"""A blocking RESP client that hides nothing: it can return a reply's exact bytes."""

import socket

import hiredis


class Error(str):
    """An error reply. It compares equal to its text, so a test can assert on it directly."""


def encode(*args):
    return hiredis.pack_command(
        tuple(arg if isinstance(arg, bytes) else str(arg).encode() for arg in args)
    )


class Wire:
    """`wire("GET", "k")` sends one command and returns its parsed reply."""

    def __init__(self, address, timeout=30):
        family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        self.socket = socket.socket(family)
        self.socket.settimeout(timeout)
        try:
            self.socket.connect(address)
        except OSError:
            self.socket.close()
            raise
        self.stream = self.socket.makefile("rb")

    def __call__(self, *args):
        self.send(*args)
        return self.read()

    def raw(self, *args):
        self.send(*args)
        return self.read_raw()

    def send(self, *args):
        self.socket.sendall(encode(*args))

    def pipeline(self, commands):
        commands = list(commands)
        self.socket.sendall(b"".join(encode(*command) for command in commands))
        return [self.read() for _ in commands]

    def read(self):
        return parse(self.read_raw())

    def read_raw(self):
        parts, missing = [], 1
        while missing:
            line = self.stream.readline()
            if not line:
                raise ConnectionError("the server closed the connection")
            parts.append(line)
            missing -= 1
            kind = line[:1]
            if kind in b"$=!" and int(line[1:]) >= 0:
                parts.append(self.stream.read(int(line[1:]) + 2))
            elif kind in b"*~>":
                missing += max(int(line[1:]), 0)
            elif kind == b"%":
                missing += 2 * int(line[1:])
            elif kind == b"|":
                missing += 2 * int(line[1:]) + 1
        return b"".join(parts)

    def info(self, *sections):
        lines = self("INFO", *sections).decode().splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    def close(self):
        self.stream.close()
        self.socket.close()

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()


def parse(reply):
    reader = hiredis.Reader(replyError=Error)
    reader.feed(reply)
    return reader.gets()
