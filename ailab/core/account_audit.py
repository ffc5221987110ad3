"""Audits every change to users, roles and execution profiles.

These listen to model signals because Django itself changes such rows, in the admin's forms and in
`changepassword` and `createsuperuser`, where no action of ours is called.
"""

import os
import pwd
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from django.contrib.auth.models import Group
from django.db.models import Model
from django.db.models.signals import m2m_changed, post_delete, post_save, pre_save

from ailab.core.audit import Event, audit
from ailab.core.models import ExecutionProfile, User
from ailab.core.row_values import differences

NOUNS: dict[type[Model], str] = {User: "user", Group: "role", ExecutionProfile: "profile"}
acting: ContextVar[User | str | None] = ContextVar("acting", default=None)


def operator() -> str:
    """The actor for a change made from a terminal on the server."""
    try:
        return f"(terminal) {pwd.getpwuid(os.getuid()).pw_name}"
    except KeyError:
        return f"(terminal) {os.getuid()}"


@contextmanager
def acting_as(actor: User | str) -> Iterator[None]:
    previous = acting.set(actor)
    try:
        yield
    finally:
        acting.reset(previous)


def record(instance: Model, verb: str, **details: Any) -> None:
    event = Event(f"{NOUNS[instance._meta.model]}_{verb}")
    audit(event, actor=acting.get() or operator(), name=str(instance), **details)


def snapshot(instance: Model | None) -> dict[str, Any]:
    if instance is None:
        return {}
    names = {field.name for field in instance._meta.fields} - {"id", "last_login", "date_joined"}
    values = {name: getattr(instance, name) for name in names}
    return {name: str(value) if isinstance(value, Model) else value for name, value in values.items()}


def before_save(sender: type[Model], instance: Any, **kwargs: Any) -> None:
    instance._stored = snapshot(sender._default_manager.filter(pk=instance.pk).first())


def after_save(instance: Any, created: bool, **kwargs: Any) -> None:
    changes = {
        name: "changed" if name == "password" else value
        for name, value in snapshot(instance).items()
        if value != instance._stored.get(name)
    }
    if changes:
        values = differences(instance._stored, snapshot(instance))
        record(instance, "created" if created else "changed", changes=changes, values=values)


def after_delete(instance: Model, **kwargs: Any) -> None:
    record(instance, "deleted", values=differences(snapshot(instance), {}))


def after_link(instance: Model, action: str, model: type[Model], pk_set: set[int], **kwargs: Any) -> None:
    if instance._meta.model not in NOUNS:
        return
    if action == "post_clear":
        record(instance, "changed", changes={f"{model._meta.model_name}s": "cleared"})
    elif action.startswith("post_") and pk_set:
        rows = model._default_manager.filter(pk__in=pk_set)
        names = sorted(getattr(row, "codename", str(row)) for row in rows)
        verb = "added" if action == "post_add" else "removed"
        record(instance, "changed", changes={f"{model._meta.model_name}s_{verb}": names})


for audited_model in NOUNS:
    pre_save.connect(before_save, audited_model)
    post_save.connect(after_save, audited_model)
    post_delete.connect(after_delete, audited_model)
for link in (User.groups.through, User.user_permissions.through, Group.permissions.through):
    m2m_changed.connect(after_link, link)
