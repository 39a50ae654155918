"""The model that gives the key browser its permissions and its history. It has no table."""

from django.db import models


class NoRows(models.Manager["Key"]):
    """Keeps `dumpdata`, and whatever else visits every model, from asking for the table."""

    def get_queryset(self) -> models.QuerySet["Key"]:
        return super().get_queryset().none()


class Key(models.Model):
    objects = NoRows()

    class Meta:
        managed = False
        base_manager_name = "objects"
        default_permissions = ()
        permissions = [
            ("list_keys", "Can list keys and see the server's state"),
            ("read_values", "Can read values"),
            ("change_keys", "Can add, change and rename keys"),
            ("delete_keys", "Can delete keys, release locks, reset limits and revoke sessions"),
        ]
