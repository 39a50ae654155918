"""The cache backend."""

from django_kv.cache.backend import KVCache

__all__ = ["KVCache"]
