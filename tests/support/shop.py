"""The example shop, with its data in a directory of the test's."""

import os
from contextlib import suppress
from http.cookiejar import CookieJar
from pathlib import Path
from typing import NamedTuple
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

from support.projects import Project
from support.servers import wait_until

ROOT = Path(__file__).parents[2]
MANAGE = ROOT / "manage.py"


class Shop(Project):
    def __init__(self, root):
        super().__init__(root)
        self.environment |= {"DJANGO_SETTINGS_MODULE": "shop.settings", "SHOP_DIR": str(root)}
        # Or manage.py would import the checkout, and gunicorn the installed package.
        self.environment["PYTHONSAFEPATH"] = "1"
        self.environment["PYTHONPATH"] += f"{os.pathsep}{ROOT / 'examples'}"

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close(self.root)


class Page(NamedTuple):
    status: int
    text: str
    worker: str | None


class Visitor:
    def __init__(self, port):
        self.port = port
        self.cookies = CookieJar()
        self.opener = build_opener(ProxyHandler({}), HTTPCookieProcessor(self.cookies))
        wait_until(self._is_served, timeout=90)

    def _is_served(self):
        with suppress(URLError):
            return self.get("/login/")

    def get(self, path, data=None):
        try:
            response = self.opener.open(f"http://127.0.0.1:{self.port}{path}", data, timeout=60)
        except HTTPError as error:
            response = error
        with response:
            return Page(response.status, response.read().decode(), response.headers["Worker"])

    def post(self, path, **fields):
        token = next(cookie.value for cookie in self.cookies if cookie.name == "csrftoken")
        return self.get(path, urlencode({"csrfmiddlewaretoken": token, **fields}).encode())
