"""The Lua scripts, one a file."""

from importlib.resources import files

from django_kv.transport.commands import Script


def load(*names: str) -> Script:
    """Return the script in `<name>.lua`. Several are joined in order, so scripts can share code."""
    return Script(b"\n".join((files(__name__) / f"{name}.lua").read_bytes() for name in names))
