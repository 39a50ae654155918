"""Replication links, and a relay on loopback that can cut one."""

import select
import socket
import threading
from contextlib import suppress

from support.servers import wait_until


def is_linked(replica):
    return replica.info("replication").get("master_link_status") == "up"


def offset(wire):
    return int(wire.info("replication")["master_repl_offset"])


def wait_for_sync(primary, *replicas):
    """Until each replica is linked, and at the primary's point of the primary's stream."""

    def position(wire):
        info = wire.info("replication")
        return info["master_replid"], info["master_repl_offset"]

    for replica in replicas:
        wait_until(lambda wire=replica: is_linked(wire) and position(wire) == position(primary))


def syncs(primary):
    """How many full and partial syncs it has served."""
    stats = primary.info("stats")
    return int(stats["sync_full"]), int(stats["sync_partial_ok"])


class Relay:
    """Passes one connection at a time on to `target`."""

    def __init__(self, target):
        self.cuts = 0
        self._target = target
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = self._listener.getsockname()
        self._allowance = None
        self._is_cut = self._done = False
        self._thread = threading.Thread(target=self._serve)

    def cut(self, after=None):
        """Cut the link now, or after this many more bytes from the target, until `restore`."""
        self._allowance, self._is_cut = after, after is None

    def restore(self):
        self._allowance, self._is_cut = None, False

    def _serve(self):
        while not self._done:
            if select.select([self._listener], [], [], 0.02)[0]:
                with suppress(OSError), self._listener.accept()[0] as near:
                    if not self._is_cut:
                        with socket.create_connection(self._target) as far:
                            self._pass_on(near, far)

    def _pass_on(self, near, far):
        while not (self._is_cut or self._done):
            for source in select.select([near, far], [], [], 0.02)[0]:
                if not (data := source.recv(65536)):
                    return
                if source is far and (allowance := self._allowance) is not None:
                    data = data[:allowance]
                    self._allowance = allowance - len(data)
                    self._is_cut = not self._allowance
                (near if source is far else far).sendall(data)
        self.cuts += 1

    def __enter__(self):
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._done = True
        self._thread.join()
        self._listener.close()
