"""The key browser. Django's admin imports this package by itself. See docs/admin.md."""

from django.contrib import admin

from django_kv.admin.options import KeyAdmin
from django_kv.models import Key

__all__ = ["Key", "KeyAdmin"]

admin.site.register(Key, KeyAdmin)
