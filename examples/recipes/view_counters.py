"""Views of a page, exactly, and its distinct visitors to about 1% in at most 12 kB."""

from django.core.cache import cache


def count_view(page, visitor):
    pipeline = cache.pipeline().command("ZINCRBY", "pages:views", 1, page)
    pipeline.command("PFADD", f"pages:visitors:{page}", visitor).execute()


def views(page):
    return int(cache.execute("ZSCORE", "pages:views", page) or 0)


def visitors(page):
    return cache.execute("PFCOUNT", f"pages:visitors:{page}")


def most_viewed(count):
    bounds = "+inf", "-inf", "BYSCORE", "REV", "LIMIT", 0, count
    return [page.decode() for page in cache.execute("ZRANGE", "pages:views", *bounds)]
