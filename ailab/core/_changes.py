"""A row's values as the audit trail holds them: plain JSON, with secrets masked."""

import re
from typing import Any

from django.db.models import Model

from ailab.core.redaction import MASK, redact
from ailab.core.text import digest, shorten, storable

_LONGEST = 1000
_VARIABLE = re.compile(r"(?:[A-Z_][A-Z0-9_]*)?")
_QUERY_VALUE = re.compile(r"(?<=[?&])([\w.-]+=)[^&#\s]+")


def values_of(row: Model | None) -> dict[str, Any]:
    if row is None:
        return {}
    fields = [field for field in row._meta.fields if field.editable and not field.auto_created]
    return {field.name: getattr(row, field.name) for field in fields}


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
    if name == "password" or (name == "key_variable" and not _VARIABLE.fullmatch(value)):
        return MASK
    text = redact(_QUERY_VALUE.sub(rf"\1{MASK}", storable(str(value))))
    if isinstance(value, float) and text not in ("nan", "inf", "-inf"):
        return value
    return text if len(text) <= _LONGEST else f"{shorten(text, _LONGEST)} (SHA-256 {digest(text)})"
