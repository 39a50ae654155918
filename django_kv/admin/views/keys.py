"""The pages that walk over many keys."""

import re
from itertools import accumulate
from typing import Any
from urllib.parse import urlencode

from django.contrib.admin.models import DELETION
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse

from django_kv.admin import editing, names
from django_kv.admin.protection import is_own
from django_kv.admin.reading import KINDS, summarize
from django_kv.admin.reports import TOP, MemoryTotals, NamespaceTotals
from django_kv.admin.views.page import Page
from django_kv.admin.walking import LONGEST_STEP, PAGE, KeyScan, Walk

BATCH = 500
SAMPLE = 10
NAMESPACES_SHOWN = 25


class Search(Page):
    """A page about the keys of one namespace that match a pattern and a type."""

    def prepare(self) -> None:
        self.text = self.request.GET.get("q", "").strip()
        self.kind = self.request.GET.get("type", "")
        if self.kind and self.kind not in KINDS:
            raise BadRequest("There is no such type.")
        self.namespace = names.parse(self.request.GET.get("ns", ""))
        pattern = names.parse_glob(self.text)
        self.has_wildcards = bool(re.search(r"[*?\[]", re.sub(r"\\.", "", self.text)))
        if not self.has_wildcards:
            pattern = b"*%b*" % pattern if pattern else b"*"
        self.glob = names.literal_glob(self.namespace) + pattern

    def get(self, request: HttpRequest) -> HttpResponse:
        context = self.advance(self.resume(self.glob, self.kind))
        filters = {"q": self.text, "type": self.kind, "ns": names.show(self.namespace)}
        steps = re.findall(rb"[^:]*:|[^:]+", self.namespace)
        trail = zip(map(names.show, steps), map(names.show, accumulate(steps)), strict=True)
        return self.render(filters=filters, query=urlencode(filters), trail=list(trail), **context)

    post = get

    def advance(self, walk: Walk) -> dict[str, Any]:
        raise NotImplementedError

    def scan(self, batch: int) -> KeyScan:
        return KeyScan(self.client, self.glob, self.kind, batch)


class KeyList(Search):
    template = "keys"

    def advance(self, walk: Walk) -> dict[str, Any]:
        keys = sorted(set(walk.fill_page(self.scan(PAGE))))
        rows = summarize(self.client, keys)
        return {"rows": rows, "kinds": KINDS, **self.progress(walk, goes_on=walk.wants_more)}


class Namespaces(Search):
    """The panel beside the key list, which loads it."""

    template = "namespaces"

    def advance(self, walk: Walk) -> dict[str, Any]:
        totals = NamespaceTotals(walk.tally, self.namespace)
        for keys in walk.advance(self.scan(LONGEST_STEP)):
            for key in keys:
                totals.add(key)
        # Opening the list costs a sample. The rest is counted once somebody asks for it.
        goes_on = not walk.found or walk.tally.get("sampled", False)
        walk.tally["sampled"] = bool(walk.found)
        return {"namespaces": totals.rows(NAMESPACES_SHOWN), **self.progress(walk, goes_on=goes_on)}


class MemoryReport(Search):
    tab = template = "memory"

    def advance(self, walk: Walk) -> dict[str, Any]:
        totals = MemoryTotals(self.client, walk.tally, self.namespace)
        for keys in walk.advance(self.scan(BATCH)):
            totals.add(keys)
        return {"namespaces": totals.namespaces.rows(TOP), **self.progress(walk, goes_on=True)}


class DeleteMatching(Search):
    """One walk counts the keys. Once that count is confirmed, a second deletes them."""

    title = "Delete matching keys"
    template = "delete_matching"
    permissions = ("delete",)

    def advance(self, walk: Walk) -> dict[str, Any]:
        if walk.done and "confirm" in self.request.POST:
            walk = Walk(walk.scope, tally={"deleting": True})
        walk.tally = {"count": 0, "spared": 0, "sample": [], "deleting": False} | walk.tally
        tally: dict[str, Any] = walk.tally
        pattern = names.show(self.glob).replace("\\\\", "\\")
        before = tally["count"]
        try:
            for keys in walk.advance(self.scan(BATCH)):
                self._take(keys, tally)
        finally:
            if tally["deleting"] and (deleted := tally["count"] - before):
                noun = f"{self.kind} key{'s' * (deleted > 1)}".strip()
                self.record(DELETION, pattern, f"Deleted {deleted:,} matching {noun}")
        return {"pattern": pattern, **self.progress(walk, goes_on=True)}

    def _take(self, keys: list[bytes], tally: dict[str, Any]) -> None:
        # Deleting * should not release every lock and log everybody out.
        chosen = keys if is_own(self.glob) else [key for key in keys if not is_own(key)]
        tally["spared"] += len(keys) - len(chosen)
        tally["sample"] += map(names.label, chosen[: SAMPLE - len(tally["sample"])])
        tally["count"] += editing.delete(self.client, chosen) if tally["deleting"] else len(chosen)
