"""Applies the limits in the KV_RATELIMITS setting to the whole site."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from asgiref.sync import iscoroutinefunction, markcoroutinefunction
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.http import HttpRequest
from django.utils.module_loading import import_string

from django_kv.ratelimit.views import ratelimit


class RateLimitMiddleware:
    sync_capable = True
    async_capable = True

    def __init__(self, get_response: Callable[[HttpRequest], Any]) -> None:
        self.get_response = get_response
        rules = getattr(settings, "KV_RATELIMITS", None)
        if not rules or not isinstance(rules, list | tuple):
            raise ImproperlyConfigured(
                "RateLimitMiddleware needs a list of rules, "
                "such as KV_RATELIMITS = [{'rate': '100/m'}]."
            )
        self._rules = [_parse_rule(index, rule) for index, rule in enumerate(rules)]
        self._is_async = iscoroutinefunction(get_response)
        if self._is_async:
            markcoroutinefunction(self)

    def __call__(self, request: HttpRequest) -> Any:
        if self._is_async:
            return self._acall(request)
        for limit, scope in self._limits(request):
            if (refusal := limit.screen(request, scope)) is not None:
                return refusal
        return self.get_response(request)

    async def _acall(self, request: HttpRequest) -> Any:
        for limit, scope in self._limits(request):
            if (refusal := await limit.ascreen(request, scope)) is not None:
                return refusal
        return await self.get_response(request)

    def _limits(self, request: HttpRequest) -> Iterator[tuple[ratelimit, str]]:
        for path, limit in self._rules:
            if path.match(request.path_info):
                yield limit, f"site{path.pattern.lstrip('^')}"


def _parse_rule(index: int, rule: Any) -> tuple[re.Pattern[str], ratelimit]:
    try:
        options = {**rule}
        # Settings cannot import code that needs models, so they name callables instead.
        for name in "rate", "key", "cost", "on_refusal":
            if re.fullmatch(r"[A-Za-z_]\w*(\.\w+)+", str(options.get(name))):
                options[name] = import_string(options[name])
        path = options.pop("path", "/")
        if re.match(r"\^?\w", path):
            raise ValueError(f"the path {path!r} can never match, as paths start with '/'")
        return re.compile(path), ratelimit(**options)
    except (ImportError, TypeError, ValueError, re.error) as error:
        raise ImproperlyConfigured(f"KV_RATELIMITS[{index}]: {error}") from error
