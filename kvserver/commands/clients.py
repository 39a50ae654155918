from typing import Final

from kvserver.engine.client import Client
from kvserver.engine.command import Family
from kvserver.resp.replies import Reply

command: Final = Family("connection", acl="connection")

command.container("client", "Look at and control connections.")


@command("client id", 2, "noscript loading stale", summary="This connection's id.")
def client_id(client: Client, args: list[bytes]) -> Reply:
    return client.id
