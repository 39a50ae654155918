from django.apps import AppConfig


class KVConfig(AppConfig):
    name = "django_kv"
    verbose_name = "Key-value store"
    default_auto_field = "django.db.models.BigAutoField"
