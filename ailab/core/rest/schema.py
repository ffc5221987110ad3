from collections.abc import Callable
from typing import Any, TypeVar

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiExample, extend_schema, extend_schema_serializer

from ailab.core.rest.fields import Form, Text

View = TypeVar("View", bound=Callable[..., Any])


class ErrorSerializer(Form):
    error = Text(help_text="A sentence that names the cause and the fix.")
    code = Text()


class Schema(AutoSchema):
    def _get_response_bodies(self, direction: Any = "response") -> Any:
        error = self._get_response_for_code(ErrorSerializer, "400")  # type: ignore[no-untyped-call]
        return {**super()._get_response_bodies(direction), "default": {**error, "description": "An error."}}

    def _map_basic_serializer(self, serializer: Any, direction: Any) -> Any:
        """Without a sample, Swagger makes one of every field, each with its largest value. People send those."""
        schema = super()._map_basic_serializer(serializer, direction)  # type: ignore[no-untyped-call]
        if direction == "request":
            needed = {name: schema["properties"][name] for name in schema.get("required", ())}
            schema["example"] = {name: _least(name, each) for name, each in needed.items()}
        return schema


def _least(name: str, field: dict[str, Any]) -> object:
    if "enum" in field:
        return field["enum"][0]
    kinds = {"string": name.upper(), "boolean": True, "array": [], "object": {}}
    return kinds.get(field.get("type", "object"), field.get("minimum", 1))


def example(**body: object) -> Any:
    """For a form whose required fields alone make no good first try."""
    return extend_schema_serializer(examples=[OpenApiExample("A first try", body, request_only=True)])


class BearerScheme(OpenApiAuthenticationExtension):  # type: ignore[no-untyped-call]
    target_class = "ailab.core.rest.auth.BearerAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


def reads(form: type[Form] | None, answer: Any, **extra: Any) -> Callable[[View], View]:
    """Describe a GET route by its parameters and its answer."""
    return extend_schema(parameters=[form] if form else [], responses=answer, **extra)


def writes(form: Any, answer: Any, **extra: Any) -> Callable[[View], View]:
    """Describe a POST route, whose parameters are listed as a body and also work in the query string."""
    return extend_schema(request=form, responses=answer, **extra)
