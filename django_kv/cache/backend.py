from collections.abc import Mapping
from typing import Any

from django.core.cache.backends.base import BaseCache

from django_kv.transport.registry import client_for


class KVCache(BaseCache):
    is_django_kv = True

    def __init__(self, location: Any, params: Mapping[str, Any]) -> None:
        super().__init__(dict(params))
        self.client = client_for(location, params)
