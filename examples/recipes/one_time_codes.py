"""Six-digit codes that work once, for five minutes, and allow three guesses."""

import secrets

from django.core.cache import cache
from django.utils.crypto import salted_hmac

CHECK = """
local code = redis.call('HGET', KEYS[1], 'code')
if not code then return 0 end
if code == ARGV[1] then return redis.call('DEL', KEYS[1]) end
if redis.call('HINCRBY', KEYS[1], 'guesses', -1) < 1 then redis.call('DEL', KEYS[1]) end
return 0
"""


def issue(recipient):
    """A new code brings new guesses, so put a rate limit on the view that calls this."""
    code, key = f"{secrets.randbelow(10**6):06}", f"code:{recipient}"
    pipeline = cache.pipeline(atomic=True)
    pipeline.command("HSET", key, "code", sealed(recipient, code), "guesses", 3)
    pipeline.command("EXPIRE", key, 300).execute()
    return code


def verify(recipient, code):
    return cache.eval(CHECK, [f"code:{recipient}"], [sealed(recipient, code.strip())]) == 1


def sealed(recipient, code):
    """What is stored, so that reading the server reveals no code."""
    return salted_hmac(f"code:{recipient}", code, algorithm="sha256").hexdigest()
