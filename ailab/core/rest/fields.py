"""Serializer fields that are stricter than DRF's, or that follow the API's conventions."""

import math
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from django.db.models import QuerySet
from django.utils import timezone
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema_field
from rest_framework import serializers
from rest_framework.validators import ProhibitSurrogateCharactersValidator

from ailab.core.text.cleaning import UNSTORABLE
from ailab.core.text.times import parse_time

DEEPEST = 32


def _refuse_surrogates(text: str) -> None:
    """DRF's own check loops over each character in Python, which takes seconds for a bulk upload."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        ProhibitSurrogateCharactersValidator()(text[error.start])


class Text(serializers.CharField):
    """DRF's own would turn a number into text."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.validators = [
            _refuse_surrogates if isinstance(each, ProhibitSurrogateCharactersValidator) else each
            for each in self.validators
        ]

    def to_internal_value(self, data: Any) -> str:
        if not isinstance(data, str):
            self.fail("invalid")
        return super().to_internal_value(data)


class Number(serializers.FloatField):
    def to_internal_value(self, data: Any) -> float:
        if isinstance(data, bool) or not math.isfinite(number := super().to_internal_value(data)):
            self.fail("invalid")
        return number


class Choice(serializers.ChoiceField):
    """Takes any letter case, and its error lists what is valid."""

    def __init__(self, choices: Iterable[str], **kwargs: Any) -> None:
        super().__init__([str(choice) for choice in choices], **kwargs)

    def to_internal_value(self, data: Any) -> str:
        if data == "" and self.allow_blank:
            return ""
        if not isinstance(data, str) or (choice := data.strip().lower()) not in self.choices:
            raise serializers.ValidationError(f"Must be one of: {', '.join(self.choices)}.")
        return choice


@extend_schema_field(OpenApiTypes.DOUBLE)
class Time(serializers.Field[datetime, Any, float, Any]):
    """Goes out as epoch seconds, and comes in as those or as ISO 8601."""

    def to_representation(self, value: datetime) -> float:
        return value.timestamp()

    def to_internal_value(self, data: Any) -> datetime:
        try:
            return parse_time(data, timezone.get_default_timezone())
        except ValueError as error:
            raise serializers.ValidationError(str(error)) from error


@extend_schema_field(OpenApiTypes.STR)
class Zone(serializers.Field[ZoneInfo, Any, str, Any]):
    def to_internal_value(self, data: Any) -> ZoneInfo:
        try:
            return ZoneInfo(str(data))
        except (ZoneInfoNotFoundError, ValueError, OSError, TypeError):
            raise serializers.ValidationError("Must be a time zone such as Europe/Madrid.") from None


@extend_schema_field(OpenApiTypes.OBJECT)
class JSONObject(serializers.Field[dict[str, Any], Any, dict[str, Any], Any]):
    """Any JSON object that both databases can store."""

    def to_representation(self, value: dict[str, Any]) -> dict[str, Any]:
        return value

    def to_internal_value(self, data: Any) -> dict[str, Any]:
        if not isinstance(data, dict):
            raise serializers.ValidationError("Must be a JSON object.")
        self.inspect(data, depth=0)
        return data

    def inspect(self, value: Any, depth: int) -> None:
        if depth > DEEPEST:
            raise serializers.ValidationError(f"Must not be nested deeper than {DEEPEST} levels.")
        if isinstance(value, str) and UNSTORABLE.search(value):
            raise serializers.ValidationError("NUL characters and lone surrogates are not allowed.")
        if isinstance(value, float) and not math.isfinite(value):
            raise serializers.ValidationError("Numbers must be finite.")
        if isinstance(value, dict | list):
            for each in [*value, *value.values()] if isinstance(value, dict) else value:
                self.inspect(each, depth + 1)


class Form(serializers.Serializer[Any]):
    """A shape of parameters or of an answer, with no model behind it."""


class Lenient(Form):
    """For records that other programs write: any case in a name, and null or "" for a missing value."""

    def to_internal_value(self, data: Any) -> Any:
        if isinstance(data, Mapping):
            data = {name.strip().lower(): value for name, value in data.items() if value not in (None, "")}
        return super().to_internal_value(data)


class Page(Form):
    limit = serializers.IntegerField(min_value=1, max_value=1000, default=100)
    offset = serializers.IntegerField(min_value=0, max_value=10**12, default=0)


def page(rows: QuerySet[Any], asked: dict[str, Any]) -> QuerySet[Any]:
    start: int = asked["offset"]
    return rows[start : start + int(asked["limit"])]
