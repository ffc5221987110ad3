"""The admin's forms for users, roles, tokens and keys."""

import secrets
from datetime import datetime
from functools import partial
from typing import Any, cast

from django import forms
from django.contrib.auth import forms as auth_forms
from django.contrib.auth.models import Permission as StoredPermission
from django.http import QueryDict
from django.utils import timezone
from django.utils.text import capfirst
from django.utils.translation import gettext_lazy as _

from ailab.core.models import Token, User
from ailab.core.permissions import Permission
from ailab.core.roles import Role
from ailab.core.row_values import is_variable_name, values_of
from ailab.core.templatetags.ailab import translated
from ailab.core.text.cleaning import digest

_VERBS = {"add": _("add"), "change": _("change"), "delete": _("delete"), "view": _("view")}


def is_last_admin(user: User) -> bool:
    admins = User.objects.filter(is_superuser=True, is_staff=True, is_active=True).exclude(
        groups__name=Role.AGENT
    )
    return [admin.pk for admin in admins if admin.has_usable_password()] == [user.pk]


class UserForm(auth_forms.UserChangeForm[User]):
    def clean(self) -> dict[str, Any]:
        values = super().clean() or {}
        is_agent = any(group.name == Role.AGENT for group in values.get("groups", ()))
        stays = all(values.get(name) for name in ("is_superuser", "is_staff", "is_active")) and not is_agent
        if not stays and is_last_admin(self.instance):
            raise forms.ValidationError(_("This is the only admin. Make another one first."))
        return values


class PasswordForm(auth_forms.AdminPasswordChangeForm):  # type: ignore[type-arg]  # It cannot be subscripted.
    def clean_usable_password(self) -> str:
        if self.cleaned_data["usable_password"] == "false" and is_last_admin(self.user):
            raise forms.ValidationError(_("This is the only admin. Make another one first."))
        return str(self.cleaned_data["usable_password"])


class KnowsItsRow(forms.ModelForm[Any]):
    """Saves over only the values that it showed."""

    shown = forms.CharField(widget=forms.HiddenInput, required=False)

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self._stored = digest(repr(values_of(self.instance))) if self.instance.pk else ""
        self.initial["shown"] = self._stored

    def clean(self) -> dict[str, Any] | None:
        if self._stored and self.cleaned_data.get("shown") not in ("", self._stored):
            self.data = cast(QueryDict, self.data).copy()
            self.data["shown"] = self._stored
            raise forms.ValidationError(
                _("Someone has changed this since you opened it. Save again to replace their change.")
            )
        return super().clean()


class TokenForm(forms.ModelForm[Token]):
    # It makes a second submission, by a double click or a reload, show the same token.
    nonce = forms.CharField(
        widget=forms.HiddenInput, required=False, min_length=32, initial=partial(secrets.token_hex, 32)
    )

    def clean_expires_at(self) -> datetime | None:
        moment: datetime | None = self.cleaned_data["expires_at"]
        if moment and moment <= timezone.now():
            raise forms.ValidationError(_("Must be in the future."))
        return moment


class PermissionsField(forms.ModelMultipleChoiceField[StoredPermission]):
    """Django stores each permission's name in English."""

    def label_from_instance(self, obj: StoredPermission) -> str:
        if ours := Permission.__members__.get(obj.codename.upper()):
            return f"AI-LAB | {translated(ours.value)}"
        verb = obj.codename.partition("_")[0]
        return f"{capfirst(obj.content_type.name)} | {_VERBS.get(verb, obj.name)}"


class _VariableInput(forms.TextInput):
    def format_value(self, value: Any) -> str | None:
        return super().format_value(value) if is_variable_name(value or "") else None


class VariableField(forms.CharField):
    """The name of the variable that holds a key. A key that is pasted here is neither stored nor shown again."""

    def __init__(self, **options: Any) -> None:
        options["widget"] = _VariableInput({"class": "vTextField"})
        super().__init__(**options)

    def validate(self, value: str) -> None:
        if not is_variable_name(value):
            raise forms.ValidationError(
                _("Give a name, such as OLLAMA_KEY, and put the key itself in ailab.env.")
            )
