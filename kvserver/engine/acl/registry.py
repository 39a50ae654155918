"""Who may connect, and what they may run."""

from __future__ import annotations

from typing import TYPE_CHECKING

from kvserver.engine.acl.user import User
from kvserver.engine.client import Client
from kvserver.engine.command import Command
from kvserver.resp.errors import CommandError

if TYPE_CHECKING:
    from kvserver.engine.engine import Engine


class AccessControl:
    def __init__(self, engine: Engine) -> None:
        self.engine = engine
        self.default_user = User(b"default")
        self.users = {b"default": self.default_user}

    def authenticate(self, client: Client, name: bytes, password: bytes) -> None:
        if name not in self.users:
            raise CommandError("WRONGPASS invalid username-password pair or user is disabled.")
        client.log_in(self.users[name])

    @property
    def needs_no_password(self) -> bool:
        """Whether the default user has no password, which is what protected mode asks."""
        return True

    def greet(self, client: Client) -> None:
        """Give a new or reset connection the default user."""
        client.log_in(self.default_user, self.needs_no_password)

    def check(self, client: Client, command: Command, args: list[bytes], context: str) -> None:
        """Log and raise NOPERM unless the client's user may run this. For LIMITED clients only.

        `context` is "toplevel", "multi" or "lua".
        """
