"""A row's values as the audit trail holds them: plain JSON, with secrets masked."""

import re
from typing import Any

from django.conf import settings
from django.db.models import Model

from ailab.core.text.cleaning import digest, shorten, storable
from ailab.core.text.redaction import MASK, redact

_LONGEST = 1000
# In a URL: its user, and a part of its path that is long enough to be a key.
_IN_URL = re.compile(r"(?<=://)[^/@\s]+(?=@)|(?<=/)(?=[\w-]*\d)[\w-]{20,}")
_QUERY_VALUE = re.compile(r"(?<=[?&])([\w.-]+=)[^&#\s]+")


class _Secret(str):
    __slots__ = ()


def values_of(row: Model | None) -> dict[str, Any]:
    if row is None:
        return {}
    fields = [field for field in row._meta.fields if field.editable and not field.auto_created]
    secret = getattr(row, "secret_fields", ())
    values = {field.name: getattr(row, field.name) for field in fields}
    return values | {name: _Secret(values[name]) for name in secret}


def differences(before: dict[str, Any], after: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {
        name: {"old": shown(name, before.get(name)), "new": shown(name, after.get(name))}
        for name in before | after
        if before.get(name) != after.get(name)
    }


def shown(name: str, value: Any) -> Any:
    if value is None or isinstance(value, bool | int):
        return value
    # People paste the key itself where its variable's name belongs, and put keys in URLs.
    if (
        name == "password"
        or isinstance(value, _Secret)
        or (name == "key_variable" and not is_variable_name(value))
    ):
        return MASK
    text = redact(_QUERY_VALUE.sub(rf"\1{MASK}", storable(str(value))))
    text = _IN_URL.sub(MASK, text) if name in ("url", "target") else text
    if isinstance(value, float) and text not in ("nan", "inf", "-inf"):
        return value
    return text if len(text) <= _LONGEST else f"{shorten(text, _LONGEST)} (SHA-256 {digest(text)})"


def is_variable_name(text: str) -> bool:
    """As against the key itself, which is long and has letters and digits mixed."""
    if not re.fullmatch(r"(?:[A-Za-z_]\w*)?", text, re.ASCII) or redact(text) != text:
        return False
    return not re.search(r"(?=[A-Za-z]*\d)[A-Za-z\d]{16}|[A-Za-z]{24}", text) or bool(
        settings.AILAB.secret(text)
    )
