"""A user."""


class User:
    def __init__(self, name: bytes) -> None:
        self.name = name
        self.unrestricted = True
        """It may run any command on any key and channel, so dispatch need not ask."""
        self.any_password = True
