"""The settings of docs/clients.md, with the address and directory that the tests choose."""

import os
from pathlib import Path

BASE_DIR = Path(os.environ["PROJECT_DIR"])
KV_URL = os.environ["KV_URL"]

SECRET_KEY = "for tests only"
INSTALLED_APPS = ["cacheops", "django_kv", "shop"]
DATABASES = {"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": ":memory:"}}
DEFAULT_AUTO_FIELD = "django.db.models.AutoField"

CACHES = {
    "default": {
        "BACKEND": "django_kv.cache.KVCache",
        "LOCATION": f"{KV_URL}/0",
        "OPTIONS": {"DIR": BASE_DIR / "kv"},
    },
    "builtin": {
        "BACKEND": "django.core.cache.backends.redis.RedisCache",
        "LOCATION": f"{KV_URL}/5",
    },
    "django-redis": {"BACKEND": "django_redis.cache.RedisCache", "LOCATION": f"{KV_URL}/6"},
}

CELERY_BROKER_URL = CELERY_RESULT_BACKEND = f"{KV_URL}/1"
RQ_URL = f"{KV_URL}/2"
CHANNEL_LAYERS = {
    "default": {
        "BACKEND": "channels_redis.core.RedisChannelLayer",
        "CONFIG": {"hosts": [f"{KV_URL}/3"]},
    },
    "pubsub": {
        "BACKEND": "channels_redis.pubsub.RedisPubSubChannelLayer",
        "CONFIG": {"hosts": [f"{KV_URL}/3"]},
    },
}
CACHEOPS_REDIS = f"{KV_URL}/4"
CACHEOPS = {"shop.*": {"ops": "all", "timeout": 600}}
CACHEOPS_INSIDEOUT = bool(os.environ.get("CACHEOPS_INSIDEOUT"))
