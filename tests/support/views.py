"""Builds each kind of view that a decorator must fit."""

from types import ModuleType

from asgiref.sync import async_to_sync, iscoroutinefunction
from django.urls import path
from django.utils.decorators import method_decorator
from django.views import View


def _function(body, is_async):
    async def async_view(request, **kwargs):
        return body(request, **kwargs)

    return async_view if is_async else body


def _class(body, is_async, decorator=lambda method: method):
    def get(self, request, **kwargs):
        return body(request, **kwargs)

    async def aget(self, request, **kwargs):
        return body(request, **kwargs)

    return type("Page", (View,), {"get": decorator(aget if is_async else get)})


def _kinds(is_async):
    kinds = {
        "function": lambda decorator, body: decorator(_function(body, is_async)),
        "class": lambda decorator, body: decorator(_class(body, is_async)).as_view(),
        "as_view": lambda decorator, body: decorator(_class(body, is_async).as_view()),
        "method": lambda decorator, body: _class(body, is_async, decorator).as_view(),
        "method_decorator": lambda decorator, body: _class(
            body, is_async, method_decorator(decorator)
        ).as_view(),
        "dispatch": lambda decorator, body: method_decorator(decorator, name="dispatch")(
            _class(body, is_async)
        ).as_view(),
    }
    return {f"async {name}" if is_async else name: build for name, build in kinds.items()}


# Each takes a decorator and a plain function view, and returns the decorated view.
VIEW_KINDS = _kinds(is_async=False) | _kinds(is_async=True)


def call(view, request, **kwargs):
    async def awaited():
        return await view(request, **kwargs)

    return async_to_sync(awaited)() if iscoroutinefunction(view) else view(request, **kwargs)


def serve(settings, view):
    """Make `view` the site's only page."""
    urls = ModuleType("urls")
    urls.urlpatterns = [path("", view)]
    settings.ROOT_URLCONF = urls
