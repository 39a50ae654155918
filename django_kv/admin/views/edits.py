"""The pages that change one key."""

from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin.models import ADDITION, CHANGE, DELETION
from django.core.exceptions import BadRequest
from django.http import HttpRequest, HttpResponse

from django_kv.admin import editing, names
from django_kv.admin.formats import duration
from django_kv.admin.forms import EditForm, ItemForm, NewKeyForm, RemoveForm, RenameForm, TTLForm
from django_kv.admin.reading import KINDS
from django_kv.admin.views.page import Page
from django_kv.admin.views.value import KeyPage
from django_kv.exceptions import ReplyError


class FormPage(Page):
    template = "form"
    permissions: tuple[str, ...] = ("change",)
    button = "Save"
    is_destructive = False

    def form(self, data: Any) -> forms.Form:
        return forms.Form(data)

    def save(self, **cleaned: Any) -> HttpResponse:
        raise NotImplementedError

    def get(self, request: HttpRequest) -> HttpResponse:
        return self.render(form=self.form(None))

    def post(self, request: HttpRequest) -> HttpResponse:
        form = self.form(request.POST)
        if form.is_valid():
            try:
                return self.save(**form.cleaned_data)
            except (editing.Refused, ReplyError) as error:
                form.add_error(None, f"Nothing was changed. {error}")
        return self.render(form=form)

    def saved(self, flag: int, key: bytes, change: str, url: str = "") -> HttpResponse:
        query = names.key_query(key)
        self.record(flag, names.label(key), change, query)
        message = f"{change}: “{names.label(key)}”."
        return self.finish(message, url or f"{self.links['value']}&{query}")


class AddKey(FormPage):
    title = "Add a key"
    template = "add"
    permissions = ("add",)
    kinds = KINDS

    def prepare(self) -> None:
        self.kind = self.request.GET.get("type") or "string"
        if self.kind not in KINDS:
            raise BadRequest("There is no such type.")

    def form(self, data: Any) -> forms.Form:
        return NewKeyForm(data, kind=self.kind, initial={"key": self.request.GET.get("ns")})

    def save(self, **cleaned: Any) -> HttpResponse:
        key, name, value = cleaned["key"], cleaned.get("name", b""), cleaned["value"]
        editing.edit(self.client, "create", key, self.kind, name, value, ttl=cleaned["ttl"])
        return self.saved(ADDITION, key, f"Added a {KINDS[self.kind].label.lower()}")


class AddItem(FormPage, KeyPage):
    title = "Add to a key"

    def prepare(self) -> HttpResponse | None:
        response = super().prepare()
        if response is None and (self.kind == "string" or self.words is None):
            return self.finish(f"A {self.kind} has no items.", self.url, messages.WARNING)
        return response

    def form(self, data: Any) -> forms.Form:
        return ItemForm(data, kind=self.kind)

    def save(self, **cleaned: Any) -> HttpResponse:
        name, value = cleaned.get("name", b""), cleaned["value"]
        editing.edit(self.client, "add", self.key, self.kind, name, value)
        return self.saved(CHANGE, self.key, f"Added one {KINDS[self.kind].item}")


class EditItem(FormPage, KeyPage):
    title = "Change a value"
    permissions = ("change", "read")

    def get(self, request: HttpRequest) -> HttpResponse:
        if (part := self.read_item()) is None:
            return self.item_vanished()
        if not part.is_whole or self.kind == "stream":
            return self.finish("This value cannot be edited here.", self.url, messages.WARNING)
        initial = {**EditForm.initial_for(part.data), "fingerprint": part.fingerprint}
        return self.render(form=EditForm(kind=self.kind, initial=initial))

    def form(self, data: Any) -> forms.Form:
        return EditForm(data, kind=self.kind)

    def save(self, **cleaned: Any) -> HttpResponse:
        item = self.key, self.kind, self.item_name(), cleaned["value"]
        editing.edit(self.client, "change", *item, fingerprint=cleaned["fingerprint"])
        return self.saved(CHANGE, self.key, f"Changed one {KINDS[self.kind].item}")


class RemoveItem(FormPage, KeyPage):
    title = "Remove from a key"
    button = "Yes, remove it"
    is_destructive = True
    permissions = ("change", "read")

    def get(self, request: HttpRequest) -> HttpResponse:
        if self.kind == "string" or (part := self.read_item()) is None:
            return self.item_vanished()
        form = RemoveForm(initial={"fingerprint": part.fingerprint})
        value = names.label(part.data) if self.kind in ("hash", "list") else ""
        return self.render(form=form, value=value)

    def form(self, data: Any) -> forms.Form:
        return RemoveForm(data)

    def save(self, **cleaned: Any) -> HttpResponse:
        item = self.key, self.kind, self.item_name()
        editing.edit(self.client, "remove", *item, fingerprint=cleaned["fingerprint"])
        return self.saved(CHANGE, self.key, f"Removed one {KINDS[self.kind].item}")


class Rename(FormPage, KeyPage):
    title = "Rename a key"

    def form(self, data: Any) -> forms.Form:
        return RenameForm(data, initial={"target": names.show(self.key)})

    def save(self, **cleaned: Any) -> HttpResponse:
        editing.rename(self.client, self.key, cleaned["target"])
        return self.saved(CHANGE, cleaned["target"], f"Renamed from “{self.label}”")


class SetTTL(FormPage, KeyPage):
    title = "Set a key's TTL"

    def form(self, data: Any) -> forms.Form:
        return TTLForm(data, initial={"ttl": self.summary["ttl"]})

    def save(self, **cleaned: Any) -> HttpResponse:
        seconds = cleaned["ttl"]
        editing.set_ttl(self.client, self.key, seconds)
        change = f"Set the TTL to {duration(seconds)}" if seconds else "Cleared the TTL"
        return self.saved(CHANGE, self.key, change)


class DeleteKey(FormPage, KeyPage):
    title = "Delete a key"
    button = "Yes, delete it"
    is_destructive = True
    permissions = ("delete",)

    def save(self, **cleaned: Any) -> HttpResponse:
        if not editing.delete(self.client, [self.key]):
            return self.vanished()
        return self.saved(DELETION, self.key, "Deleted", self.links["changelist"])
