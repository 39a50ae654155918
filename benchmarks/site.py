"""The site that the `request` section serves. BENCHMARK_CACHE holds its cache settings, as JSON.

A page loads the session, counts against a limit, reads five entries and writes one. With no cache
settings it does none of that, which gives the time that Django and the web server take.
"""

import json
import os

import django
from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.asgi import get_asgi_application
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.http import HttpResponse
from django.urls import path

CACHE = json.loads(os.environ["BENCHMARK_CACHE"])
OURS = CACHE.get("BACKEND", "").startswith("django_kv")
KEYS = [f"part{number}" for number in range(5)]
VALUE = "x" * 100
RATE = "1000000/m"

settings.configure(
    SECRET_KEY="for benchmarks only",
    ALLOWED_HOSTS=["*"],
    ROOT_URLCONF=__name__,
    MIDDLEWARE=["django.contrib.sessions.middleware.SessionMiddleware"],
    SESSION_ENGINE="django_kv.sessions" if OURS else "django.contrib.sessions.backends.cache",
    **({"CACHES": {"default": CACHE}} if CACHE else {}),
)
django.setup()


def start(request):
    request.session["visitor"] = 1
    cache.set_many(dict.fromkeys(KEYS, VALUE), None)
    return HttpResponse()


def page(request):
    if CACHE:
        assert request.session["visitor"] == 1
        assert [cache.get(key) for key in KEYS] == [VALUE] * 5
        cache.set("last", VALUE)
    return HttpResponse()


async def async_page(request):
    if CACHE:
        assert await request.session.aget("visitor") == 1
        assert [await cache.aget(key) for key in KEYS] == [VALUE] * 5
        await cache.aset("last", VALUE)
    return HttpResponse()


def limited(view, async_view):
    if not CACHE:
        return view, async_view
    if OURS:
        from django_kv.ratelimit import ratelimit

        # A fixed window is what django-ratelimit counts in.
        limit = ratelimit(RATE, key="ip", algorithm="fixed_window")
        return limit(view), limit(async_view)

    from django_ratelimit.core import is_ratelimited
    from django_ratelimit.decorators import ratelimit

    async def limited_async_view(request):
        # django-ratelimit has no async form.
        assert not await sync_to_async(is_ratelimited)(
            request, group="page", key="ip", rate=RATE, increment=True
        )
        return await async_view(request)

    return ratelimit(key="ip", rate=RATE)(view), limited_async_view


urlpatterns = [path("start", start), *map(path, ["wsgi", "asgi"], limited(page, async_page))]
wsgi = get_wsgi_application()
asgi = get_asgi_application()
