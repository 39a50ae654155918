"""The pages that show one key."""

import re
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.contrib.admin.utils import unquote
from django.core.exceptions import BadRequest, PermissionDenied
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect

from django_kv.admin import formats, names, reading
from django_kv.admin.protection import SessionKeys, why_read_only, why_ttl_is_fixed
from django_kv.admin.reading import KINDS, Item, Part
from django_kv.admin.views.page import Page
from django_kv.admin.walking import LONGEST_STEP, KeyScan, Walk
from django_kv.exceptions import ReplyError
from django_kv.transport import Read

_POSITION = "[0-9]{1,18}"
_CURSOR = "[0-9]{1,20}"
_ENTRY_ID = f"{_CURSOR}-{_CURSOR}"


class KeyPage(Page):
    """A page about the key that the query names."""

    def prepare(self) -> HttpResponse | None:
        self.key = names.parse(self.parameter("key"))
        self.whereabouts = ""
        if "digest" in self.request.GET and (interim := self._find_long_key()):
            return interim
        self.query = names.key_query(self.key) + self.whereabouts
        summaries = reading.summarize(self.client, [self.key])
        if not summaries:
            return self.vanished()
        self.summary = summaries[0]
        self.kind = self.summary["kind"]
        self.words = KINDS.get(self.kind)
        self.label = self.summary["label"]
        self.url = f"{self.links['value']}&{self.query}"
        self.read_only = why_read_only(self.key)
        self.is_secret = self.key in SessionKeys()
        if self.request.POST.get("type", self.kind) != self.kind:
            message = "Nothing was changed. The key has been replaced since the page was loaded."
            return self.finish(message, self.url, messages.ERROR)
        if self.is_secret and "read" in self.permissions:
            raise PermissionDenied("A session's contents are never shown.")
        return None

    def parameter(self, name: str, shape: str = ".*", default: str | None = None) -> str:
        value = self.request.GET.get(name, default)
        if value is None or not (value == default or re.fullmatch(shape, value, re.DOTALL)):
            raise BadRequest(f"The link's {name} is missing or malformed.")
        return value

    def vanished(self) -> HttpResponse:
        message = f"The key “{names.label(self.key)}” does not exist. It expired, or was deleted."
        return self.finish(message, self.links["changelist"], messages.WARNING)

    def item_name(self) -> bytes:
        if self.kind == "string":
            return b""
        shape = {"list": _POSITION, "stream": f"{_ENTRY_ID}(:{_POSITION})?"}.get(self.kind, ".*")
        return names.parse(self.parameter("item", shape))

    def read_item(self, offset: int = 0) -> Part | None:
        if self.words is None:
            return None
        return reading.read_item(self.client, self.key, self.kind, self.item_name(), offset)

    def item_vanished(self) -> HttpResponse:
        return self.finish("That is no longer in the key.", self.url, messages.WARNING)

    def view_value(self) -> dict[str, Any] | None:
        """The context of viewer.html."""
        offset = int(self.parameter("offset", "[0-9]{1,10}", "0"))
        if (part := self.read_item(offset)) is None:
            return None
        structures = {} if offset else formats.structures(part.data, is_whole=part.is_whole)
        choices = [*structures, "Text", "Hex"]
        chosen = self.request.GET.get("view")
        if chosen not in choices:
            chosen = choices[0] if structures or formats.looks_like_text(part.data) else "Hex"
        window = formats.HEX_WINDOW if chosen == "Hex" else reading.WINDOW
        data = part.data[:window]
        if chosen == "Hex":
            text = formats.as_hex(data, offset)
        else:
            text = structures.get(chosen) or formats.as_text(data)
        return {
            "part": part,
            "choices": choices,
            "chosen": chosen,
            "text": text,
            "first": offset + 1,
            "last": offset + len(data),
            "previous": str(max(offset - window, 0)) if offset else "",
            "next": str(offset + window) if offset + window < part.length else "",
        }

    def _find_long_key(self) -> HttpResponse | None:
        """Look among the keys that start as the query says. Links then remember where it was."""
        digest = self.request.GET["digest"]
        token = self.request.POST.get("walk") or self.request.GET.get("walk")
        walk = Walk.resume(f"{self.alias} {digest}", token)
        scan = KeyScan(self.client, names.literal_glob(self.key) + b"*", batch=LONGEST_STEP)
        before = walk.token
        for keys in walk.advance(scan):
            if key := next((key for key in keys if names.digest(key) == digest), None):
                self.key, self.whereabouts = key, f"&walk={before}"
                if "walk" in self.request.POST:
                    return HttpResponseRedirect(self.request.get_full_path() + self.whereabouts)
                return None
            before = walk.token
        if walk.done:
            return self.vanished()
        return self.render("finding", title="Finding the key", **self.progress(walk, goes_on=True))


class KeyDetail(KeyPage):
    template = "key"

    def get(self, request: HttpRequest) -> HttpResponse:
        context: dict[str, Any] = {
            "title": self.label,
            "may_expire": not why_ttl_is_fixed(self.key),
        }
        if self.words is None:  # A module's type.
            return self.render(**context)
        context["length"] = self.client.run(Read(self.words.length_command, self.key))
        if self.is_secret or not self.may["read"]:
            return self.render(**context)
        try:
            if self.kind != "string":
                return self.render(**self._view_items(context["length"]), **context)
            viewer = self.view_value()
        except ReplyError as error:
            # The key can still be renamed, expired or deleted.
            return self.render(error=error, **context)
        return self.render(viewer=viewer, **context) if viewer else self.vanished()

    def _view_items(self, length: int) -> dict[str, Any]:
        shape = {"stream": _ENTRY_ID, "hash": _CURSOR, "set": _CURSOR}.get(self.kind, _POSITION)
        start = self.parameter("start", shape, "")
        item_size = (self.summary["size"] or 0) // max(length, 1)
        items, following = reading.read_page(self.client, self.key, self.kind, start, item_size)
        return {
            "rows": list(map(_row, items)),
            "start": start,
            "following": following,
            "groups": self.kind == "stream" and reading.read_groups(self.client, self.key),
        }


class ItemDetail(KeyPage):
    template = "item"
    permissions = ("read",)

    def get(self, request: HttpRequest) -> HttpResponse:
        if (viewer := self.view_value()) is None:
            return self.item_vanished()
        name = self.item_name()
        return self.render(title=names.label(name), item=_item_query(name), viewer=viewer)


class FromHistory(Page):
    """Where the admin's own list of recent actions links to."""

    def get(self, request: HttpRequest, object_id: str) -> HttpResponse:
        return HttpResponseRedirect(f"{self.links['value']}&{unquote(object_id)}")


def _item_query(name: bytes) -> str:
    return urlencode({"item": names.show(name)})


def _row(item: Item) -> dict[str, Any]:
    fields = item.fields[: reading.MOST_FIELDS]
    return {
        "name": _preview(item.name),
        "value": _preview(item.value),
        "fields": [(_preview(name), _preview(value)) for name, value in fields],
        "has_more_fields": fields != item.fields,
        "query": _item_query(item.name.data) if item.name.is_whole else "",
    }


def _preview(part: Part) -> str:
    text = names.show(part.data) or "(empty)"
    return text if part.is_whole else f"{text}… ({part.length:,} bytes)"
