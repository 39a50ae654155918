"""The cache backend, and `@cached`."""

from django_kv.cache.backend import KVCache
from django_kv.cache.decorator import cached

__all__ = ["KVCache", "cached"]
