"""The session engine: `SESSION_ENGINE = "django_kv.sessions"`. See docs/sessions.md."""

from django_kv.sessions.store import SessionStore
from django_kv.sessions.users import (
    SessionInfo,
    arevoke_sessions,
    auser_sessions,
    revoke_sessions,
    scan_users,
    user_sessions,
)

__all__ = [
    "SessionInfo",
    "SessionStore",
    "arevoke_sessions",
    "auser_sessions",
    "revoke_sessions",
    "scan_users",
    "user_sessions",
]
