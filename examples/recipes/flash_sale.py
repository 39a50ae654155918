"""A flash sale that cannot oversell: one script checks the stock and takes from it."""

from django.core.cache import cache

BUY = """
local stock, buyers = KEYS[1], KEYS[2]
if redis.call('SISMEMBER', buyers, ARGV[1]) == 1 then return 'already bought' end
if tonumber(redis.call('GET', stock) or 0) < 1 then return 'sold out' end
redis.call('DECR', stock)
redis.call('SADD', buyers, ARGV[1])
return 'bought'
"""


def keys(sale):
    # The braces keep both keys on one node of a Cluster.
    return [f"sale:{{{sale}}}:stock", f"sale:{{{sale}}}:buyers"]


def open_sale(sale, stock):
    """NX, so that opening it twice does not restock it."""
    cache.execute("SET", keys(sale)[0], stock, "NX")


def buy(sale, customer):
    """Return "bought", "already bought" or "sold out"."""
    return cache.eval(BUY, keys(sale), [customer]).decode()
