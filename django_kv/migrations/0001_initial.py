from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Key",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
            ],
            options={
                "permissions": [
                    ("list_keys", "Can list keys and see the server's state"),
                    ("read_values", "Can read values"),
                    ("change_keys", "Can add, change and rename keys"),
                    (
                        "delete_keys",
                        "Can delete keys, release locks, reset limits and revoke sessions",
                    ),
                ],
                "managed": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
    ]
