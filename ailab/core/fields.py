"""Model fields that store a phrase's facts beside its English, and give the phrase back."""

from typing import Any

from django.db import models
from django.db.models.query_utils import DeferredAttribute

from ailab.core.text.phrases import FACTS, as_phrase, facts_of, with_facts, with_phrases


class _FactsOfItsText(DeferredAttribute):
    def __get__(self, row: Any, cls: Any = None) -> Any:
        return self if row is None else facts_of(getattr(row, self.field.name.removesuffix(FACTS)))

    def __set__(self, row: models.Model, facts: object) -> None:
        values, text = vars(row), self.field.name.removesuffix(FACTS)
        values[self.field.name] = facts
        if text in values:
            values[text] = as_phrase(values[text], facts)


class FactsField(models.JSONField[Any, Any]):
    """Declare it after its text, as `NAME_facts`. `save` fills it in, and `update` takes `with_facts`."""

    descriptor_class = _FactsOfItsText

    def __init__(self, **options: Any) -> None:
        options.update(null=True, editable=False)
        super().__init__(**options)


class PhrasedJSONField(models.JSONField[Any, Any]):
    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(with_facts(value))

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        return with_phrases(super().from_db_value(value, expression, connection))
