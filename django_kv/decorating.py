"""Lets one decorator fit functions, coroutines, methods and every kind of view."""

import inspect
from collections.abc import Awaitable, Callable
from functools import partial, wraps
from typing import Any, TypeAlias, TypeVar, cast

from asgiref.sync import iscoroutinefunction, sync_to_async
from django.http import HttpRequest
from django.utils.functional import empty
from django.views import View

Function: TypeAlias = Callable[..., Any]
Arguments: TypeAlias = tuple[Any, ...]
Keywords: TypeAlias = dict[str, Any]
F = TypeVar("F", bound=Function)


def decorate_class(target: Any, decorator: Callable[[Function], Function]) -> Any:
    if not hasattr(target, "dispatch"):
        raise TypeError(f"{target.__name__} is not a class-based view: decorate its methods.")
    target.dispatch = decorator(target.dispatch)
    return target


def wrap(
    function: F,
    call: Callable[[Arguments, Keywords], Any],
    acall: Callable[[Arguments, Keywords], Awaitable[Any]],
) -> F:
    """Return a stand-in for `function` that runs `call`, or `acall` where its result is awaited."""
    if iscoroutinefunction(function):

        async def async_wrapper(*args: Any, **kwargs: Any) -> Any:
            return await acall(args, kwargs)

        return cast(F, wraps(function)(async_wrapper))

    is_dispatch = getattr(function, "__name__", "") == "dispatch"

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        # An async view's dispatch() is a plain function that returns the handler's coroutine.
        if is_dispatch and getattr(view_instance(function, args), "view_is_async", False):
            return acall(args, kwargs)
        return call(args, kwargs)

    return cast(F, wraps(function)(wrapper))


def undecorated(function: Function) -> Function:
    """See through decorators, but keep the binding that `method_decorator` hides in a partial."""
    if not callable(function):
        raise TypeError(f"{function!r} is not a function. Does the decorator lack its arguments?")
    inner: Function = inspect.unwrap(function, stop=lambda each: isinstance(each, partial))
    if isinstance(inner, partial) and not (inner.args or inner.keywords):
        return inner.func
    return inner


def view_instance(function: Function, args: Arguments) -> View | None:
    for candidate in (*args[:1], getattr(undecorated(function), "__self__", None)):
        if isinstance(candidate, View):
            return candidate
    return None


def find_request(args: Arguments, kwargs: Keywords) -> HttpRequest | None:
    """Return a view's request: Django's, or REST framework's proxy for one."""
    for candidate in (*args[:2], kwargs.get("request")):
        if isinstance(getattr(candidate, "_request", candidate), HttpRequest):
            return cast(HttpRequest, candidate)
    return None


async def load_user(request: HttpRequest) -> None:
    """Make `request.user` safe to read on the event loop, where it may not query the database."""
    # Not request.auser(): other middleware may have put a lazy user of its own in place.
    user = vars(request).get("user")
    if getattr(user, "_wrapped", None) is empty:
        await sync_to_async(bool)(user)
