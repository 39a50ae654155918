"""The arrangements of servers that django_kv runs on."""

import tempfile
from contextlib import ExitStack

from support.servers import NO_PERSISTENCE, Server

KV_CACHE = "django_kv.cache.KVCache"


class Backend:
    """`name` is "kvserver" (over a Unix socket) or "redis" (over TCP)."""

    def __init__(self, name, directory):
        self.name = name
        self.directory = directory
        self.servers = []
        self._cleanup = ExitStack()

    def __enter__(self):
        with ExitStack() as self._cleanup:
            self.location = getattr(self, f"_start_{self.name}")()
            self._cleanup = self._cleanup.pop_all()
        return self

    def __exit__(self, *exc_info):
        self._cleanup.close()

    def _start(self, kind, *flags):
        flags = (*NO_PERSISTENCE, "--enable-debug-command", "local", *flags)
        server = Server(kind, self.directory / f"{kind}{len(self.servers)}", *flags)
        self.servers.append(self._cleanup.enter_context(server))
        return server

    def _start_redis(self):
        return self._start("redis").url

    def _start_kvserver(self):
        # pytest's directories can be too long for a socket's path.
        path = f"{self._cleanup.enter_context(tempfile.TemporaryDirectory())}/kv.sock"
        self._start("kvserver", "--unixsocket", path)
        return f"unix://{path}"
