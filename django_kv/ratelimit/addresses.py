"""Finds the address of the client behind a request, trusting only the configured proxies."""

import logging
import re
from functools import cache, lru_cache
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Any, NamedTuple

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.signals import setting_changed
from django.dispatch import receiver
from django.http import HttpRequest
from django.http.request import HttpHeaders

logger = logging.getLogger("django_kv.ratelimit")

UNIX_SOCKET = "unix"

_WITH_PORT = re.compile(r"\[(.*)\](?::.*)?|([^:]*):[^:]*")
_FORWARDED_FOR = re.compile(r'(?:^|;)\s*for="?([^;"]*)', re.IGNORECASE)


class Proxies(NamedTuple):
    networks: tuple[IPv4Network | IPv6Network, ...]
    unix_socket: bool
    header: str


class _Hop(NamedTuple):
    address: str
    network: str
    trusted: bool
    private: bool


def client_ip(request: HttpRequest) -> str:
    """Return the address of the nearest hop that is not one of `KV_TRUSTED_PROXIES`."""
    return _client(request).address


def client_network(request: HttpRequest) -> str:
    """Like `client_ip`, but an IPv6 client is its /64: one subscriber has the whole of it."""
    return _client(request).network


def _client(request: HttpRequest) -> _Hop:
    peer = request.META.get("REMOTE_ADDR") or ""
    hop = _hop(peer)
    if hop and not hop.trusted:
        if hop.private and "HTTP_X_FORWARDED_FOR" in request.META:
            _warn_of_proxy(hop.address)
        return hop
    proxies = trusted_proxies()
    if not hop and not proxies.unix_socket:
        raise ImproperlyConfigured(
            f"REMOTE_ADDR is {peer!r}, so clients cannot be told apart. If a proxy connects "
            f"over a Unix socket, add {UNIX_SOCKET!r} to the KV_TRUSTED_PROXIES setting."
        )
    if hop and proxies.header not in request.META:
        _warn_of_silence(hop.address, proxies.header)
    # Each proxy appends its peer. Whatever is left of the first stranger, that stranger wrote.
    for entry in reversed(request.META.get(proxies.header, "").split(",")):
        if proxies.header == "HTTP_FORWARDED":
            entry = match[1] if (match := _FORWARDED_FOR.search(entry)) else ""
        if not (earlier := _hop(entry.strip())):
            break
        hop = earlier
        if not hop.trusted:
            break
    if not hop:
        raise ImproperlyConfigured(
            f"REMOTE_ADDR is {peer!r} and {proxies.header} names no client. Make the proxy in "
            "KV_TRUSTED_PROXIES send that header, or name its own in KV_FORWARDED_HEADER."
        )
    return hop


@lru_cache(maxsize=256)
def _warn_of_proxy(address: str) -> None:
    logger.warning(
        "%s sends X-Forwarded-For but is not in KV_TRUSTED_PROXIES. "
        "If it is your proxy, all its clients share one rate limit.",
        address,
    )


@lru_cache(maxsize=256)
def _warn_of_silence(address: str, header: str) -> None:
    logger.warning(
        "The proxy %s sent a request without %s. Such requests share one rate limit. "
        "If it names its clients in another header, set KV_FORWARDED_HEADER.",
        address,
        header,
    )


@lru_cache(maxsize=4096)
def _hop(text: str) -> _Hop | None:
    if match := _WITH_PORT.fullmatch(text):
        text = match[match.lastindex or 0]
    try:
        address: IPv4Address | IPv6Address = ip_address(text)
    except ValueError:
        return None
    if isinstance(address, IPv6Address):
        address = address.ipv4_mapped or address
    network = IPv6Network((int(address), 64), strict=False) if address.version == 6 else address
    trusted = any(address in proxy for proxy in trusted_proxies().networks)
    return _Hop(str(address), str(network), trusted, address.is_private)


@cache
def trusted_proxies() -> Proxies:
    entries = getattr(settings, "KV_TRUSTED_PROXIES", ())
    if isinstance(entries, str):
        entries = entries.split(",")
    names = {str(entry).strip().lower() for entry in entries} - {""}
    try:
        networks = tuple(ip_network(name) for name in names - {UNIX_SOCKET})
    except ValueError as error:
        raise ImproperlyConfigured(
            f"KV_TRUSTED_PROXIES takes addresses, networks and {UNIX_SOCKET!r}: {error}."
        ) from None
    header = getattr(settings, "KV_FORWARDED_HEADER", "X-Forwarded-For")
    return Proxies(networks, UNIX_SOCKET in names, meta_name(header))


def meta_name(header: str) -> str:
    """Return the `request.META` name of a header, given that name or the header's own."""
    name = header.strip().upper()
    return name if name.startswith("HTTP_") else HttpHeaders.to_wsgi_name(name)


@receiver(setting_changed)
def _forget_proxies(*, setting: str, **kwargs: Any) -> None:
    if setting in ("KV_TRUSTED_PROXIES", "KV_FORWARDED_HEADER"):
        trusted_proxies.cache_clear()
        _hop.cache_clear()
