from decimal import Decimal
from functools import cached_property
from typing import NamedTuple
from uuid import uuid4

from shop.models import Product


class Line(NamedTuple):
    product: Product
    quantity: int

    def __str__(self):
        return f"{self.product} ({self.quantity})"

    @property
    def total(self) -> Decimal:
        return self.product.price * self.quantity


class Cart:
    """A visitor's cart. It lives in the session, so it follows them when they log in."""

    def __init__(self, session):
        self.session = session
        self.id = session.get("cart_id") or str(uuid4())
        self.quantities = session.get("cart", {})

    @cached_property
    def lines(self) -> list[Line]:
        products = Product.objects.filter(slug__in=self.quantities)
        return [Line(product, self.quantities[product.slug]) for product in products]

    @property
    def total(self) -> Decimal:
        return sum((line.total for line in self.lines), Decimal())

    def add(self, slug):
        self.quantities[slug] = self.quantities.get(slug, 0) + 1
        self._save()

    def remove(self, slug):
        self.quantities.pop(slug, None)
        self._save()

    def clear(self):
        self.session.pop("cart", None)
        self.session.pop("cart_id", None)

    def _save(self):
        self.session.update({"cart_id": self.id, "cart": self.quantities})
