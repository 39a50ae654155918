"""Runs some of the recipes, so that the admin has a key of every type to show."""

from django.core.cache import cache
from recipes import consumer_group, flash_sale, leaderboard, profiles, reliable_queue, view_counters

from shop.models import Product
from shop.views import get_product


def load():
    flash_sale.open_sale("first-harvest", stock=50)
    consumer_group.create_group("packing")
    for number, product in enumerate(Product.objects.all(), 1):
        customer = f"customer-{number}"
        get_product(product.slug)
        flash_sale.buy("first-harvest", customer)
        leaderboard.award(customer, int(product.price))
        profiles.update(number, name=customer, points=int(product.price))
        view_counters.count_view(product.slug, customer)
        reliable_queue.enqueue(f"roast {product.slug}")
        consumer_group.publish({"customer": customer, "coffee": product.slug})
    cache.execute("SET", "shop:hours", '{"weekdays": [8, 18], "weekends": [9, 14]}', "EX", 86400)
