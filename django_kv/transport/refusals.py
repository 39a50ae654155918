"""Tells the errors that mean "not here, or not now" from those about the command itself."""

import re

from django_kv.exceptions import ReplyError


class Refusal(ReplyError):
    """The server ran nothing, so the command may be sent again."""


# More than the first word is matched, as a script that has written may return any word it likes.
_is_refusal = re.compile(
    r"LOADING \w+ is loading|BUSY \w+ is busy|READONLY You can't write|MASTERDOWN Link with"
    r"|NOREPLICAS Not enough good|NOSCRIPT No matching script"
    r"|(MOVED|ASK) \d+ \S*:\d+$|TRYAGAIN Multiple keys|CLUSTERDOWN (The cluster|Hash slot)"
).match


def classify(text: str) -> ReplyError:
    return Refusal(text) if _is_refusal(text) else ReplyError(text)
