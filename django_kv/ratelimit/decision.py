"""What a limiter answers."""

import math
from typing import NamedTuple


class Decision(NamedTuple):
    """A limiter's answer. With several rates, the figures are those of the tightest."""

    allowed: bool
    limit: int
    remaining: int
    retry_after: float
    """Seconds until the same cost would be allowed: 0 if it was, infinity if it never can be."""
    reset_after: float
    """Seconds until the whole limit is back."""

    def __bool__(self) -> bool:
        return self.allowed

    @property
    def headers(self) -> dict[str, str]:
        headers = {
            "RateLimit-Limit": str(self.limit),
            "RateLimit-Remaining": str(self.remaining),
            "RateLimit-Reset": str(math.ceil(self.reset_after)),
        }
        if 0 < self.retry_after < math.inf:
            headers["Retry-After"] = str(math.ceil(self.retry_after))
        return headers
