"""Reads a request's parameters from its query string and its JSON body alike."""

import json
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

from rest_framework import negotiation, renderers, serializers
from rest_framework.request import Request

from ailab.core.errors import Invalid
from ailab.core.rest.errors import sentences
from ailab.core.rest.fields import Lenient


def no_constant(name: str) -> None:
    raise ValueError(f"{name} is not a JSON number")


class AlwaysJSON(negotiation.DefaultContentNegotiation):
    """Answers in JSON whatever the Accept header says."""

    def select_renderer(
        self, request: Request, renderers: Iterable[renderers.BaseRenderer], format_suffix: str | None = None
    ) -> tuple[renderers.BaseRenderer, str]:
        renderer = next(iter(renderers))
        return renderer, renderer.media_type


def body(request: Request) -> Any:
    """The body as JSON, whatever its label: `curl -d` calls it a form. No body is an empty object."""
    return parse_json(request._request.body)


def parse_json(content: bytes) -> Any:
    try:
        return json.loads(content, parse_constant=no_constant) if content.strip() else {}
    except (ValueError, RecursionError) as error:
        raise Invalid(f"body: not valid JSON ({error}).", code="malformed_json") from error


def params(request: Request, form: type[serializers.Serializer[Any]]) -> dict[str, Any]:
    sent = body(request) if request.method == "POST" else {}
    if not isinstance(sent, Mapping):
        raise Invalid("body: must be a JSON object.")
    fields = form().fields
    lists = {name for name, field in fields.items() if isinstance(field, serializers.ListField)}
    query = {name: values if name in lists else values[-1] for name, values in request.query_params.lists()}
    given = {**query, **sent}
    if not issubclass(form, Lenient):
        refuse_misspelt(given, list(fields))
    return validated(form, given)


def refuse_misspelt(given: Iterable[str], known: list[str]) -> None:
    """Other unknown names are ignored, as older clients expect. But `dryrun` must not make a real run."""
    for name in given:
        if name not in known and (meant := get_close_matches(name[:50].lower(), known, 1, 0.8)):
            raise Invalid(f"{name}: unknown parameter. Did you mean {meant[0]}?")


def validated(form: type[serializers.Serializer[Any]], data: Any) -> dict[str, Any]:
    serializer = form(data=data)
    serializer.is_valid(raise_exception=True)
    return dict(serializer.validated_data)


def validated_form(form: type[serializers.Serializer[Any]], data: Any) -> dict[str, Any]:
    """For a page's form, where no REST exception handler would word the error."""
    try:
        return validated(form, data)
    except serializers.ValidationError as error:
        raise Invalid(" ".join(sentences(error.detail))) from error
