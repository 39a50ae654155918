import json

import django
from django.db import connection
from django.test.utils import CaptureQueriesContext

django.setup()

from cacheops import invalidate_model  # noqa: E402
from shop.models import Product  # noqa: E402


def read(name):
    """The stock, and how many queries it took to learn it."""
    with CaptureQueriesContext(connection) as queries:
        return Product.objects.cache(lock=True).get(name=name).stock, len(queries)


with connection.schema_editor() as editor:
    editor.create_model(Product)
tea = Product.objects.create(name="tea", stock=5)
Product.objects.create(name="rice", stock=9)

outcome = {"first": [read("tea"), read("rice")], "again": [read("tea"), read("rice")]}
tea.stock = 4
tea.save()
outcome["after a save"] = [read("tea"), read("rice")]
invalidate_model(Product)
outcome["after invalidating the model"] = [read("tea"), read("rice")]
print(json.dumps(outcome))
