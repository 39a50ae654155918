from django.contrib import messages
from django.contrib.auth.decorators import login_required
from django.contrib.auth.views import LoginView
from django.core.cache import cache
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import cache_page
from django.views.decorators.http import require_POST

from django_kv.cache import cached
from django_kv.locks import locked
from django_kv.ratelimit import ratelimit
from shop import payments
from shop.cart import Cart
from shop.models import Order, Product


@cache_page(60)
def catalogue(request):
    return render(request, "shop/catalogue.html", {"products": Product.objects.all()})


@cached(3600, key="product:{slug}", tags=["products"])
def get_product(slug):
    """Many requests can miss at once, and only one of them queries the database."""
    return get_object_or_404(Product, slug=slug)


def product(request, slug):
    product = get_product(slug)
    views = cache.incr(f"views:{slug}", create=True, timeout=None)
    return render(request, "shop/product.html", {"product": product, "views": views})


def cart(request):
    return render(request, "shop/cart.html", {"cart": Cart(request.session)})


@require_POST
def add_to_cart(request, slug):
    Cart(request.session).add(get_product(slug).slug)
    return redirect("cart")


@require_POST
def remove_from_cart(request, slug):
    Cart(request.session).remove(slug)
    return redirect("cart")


def already_paying(request):
    return render(request, "shop/already_paying.html", status=409)


@require_POST
@login_required(redirect_field_name=None)
@locked("checkout:{request.user.pk}", wait=0, on_conflict=already_paying)
def checkout(request):
    """Without the lock, two clicks could both find no order, and both charge the card."""
    cart = Cart(request.session)
    if cart.lines and not Order.objects.filter(cart_id=cart.id).exists():
        payments.charge(request.user, cart.total)
        summary = ", ".join(map(str, cart.lines))
        request.user.orders.create(cart_id=cart.id, summary=summary, total=cart.total)
        messages.success(request, "Thank you. Your coffee is on its way.")
    cart.clear()
    return redirect("orders")


@login_required
def orders(request):
    return render(request, "shop/orders.html", {"orders": request.user.orders.all()})


def too_many_attempts(request, decision):
    return render(request, "shop/too_many_attempts.html", {"decision": decision}, status=429)


login = ratelimit("5/m", key="ip", methods="POST", group="login", on_refusal=too_many_attempts)(
    LoginView.as_view(template_name="shop/login.html")
)
