"""Rate limits shared by every process that uses one cache alias. See docs/rate-limits.md."""

from django_kv.ratelimit.addresses import client_ip
from django_kv.ratelimit.decision import Decision
from django_kv.ratelimit.limiter import RateLimiter
from django_kv.ratelimit.listing import Usage, scan_limiters
from django_kv.ratelimit.middleware import RateLimitMiddleware
from django_kv.ratelimit.views import ratelimit

__all__ = [
    "Decision",
    "RateLimitMiddleware",
    "RateLimiter",
    "Usage",
    "client_ip",
    "ratelimit",
    "scan_limiters",
]
