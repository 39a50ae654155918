"""Which keys the admin must not write, and which it must not show."""

import re

from django.conf import settings

from django_kv.conf import kv_aliases
from django_kv.keys import OWN_ROOT, Keyspace
from django_kv.transport import get_client

OWN = OWN_ROOT.encode()

# Django's own cache-backed session engines put the cookie itself in the key's name.
_DJANGO_SESSION = b"django.contrib.sessions.cache"
# A server's slow log cuts a long argument short, perhaps before the word "session".
_OWN_SESSION = re.compile(re.escape(OWN) + rb".*(:session:|\.\.\. \(\d+ more bytes\))", re.DOTALL)


def is_own(key: bytes) -> bool:
    return key.startswith(OWN)


def names_a_cookie(key: bytes) -> bool:
    return _DJANGO_SESSION in key


def holds_a_session(key: bytes) -> bool:
    return names_a_cookie(key) or _OWN_SESSION.match(key) is not None


def cache_keyspaces() -> list[Keyspace]:
    """One for each alias, whatever its backend and LOCATION: any may lead to this server."""
    ours = kv_aliases()
    return [
        get_client(alias).keys
        if alias in ours
        else Keyspace(str(params.get("KEY_PREFIX", "")), params.get("VERSION", 1))
        for alias, params in settings.CACHES.items()
    ]


def why_read_only(key: bytes) -> str | None:
    if is_own(key):
        return "Names that start with kv! hold locks, limits and logins, which Django trusts."
    if any(keyspace.is_cache_entry(key) for keyspace in cache_keyspaces()):
        return "This is the name of a cache entry, and Django would unpickle what it holds."
    return None
