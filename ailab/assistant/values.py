"""A curated item, whether it comes from a file or from a runbook's row."""

from typing import Annotated

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

LONGEST_SCRIPT = 60_000
Lines = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or ())
]


class CuratedItem(BaseModel):
    # Other tools keep their own fields in front matter.
    model_config = ConfigDict(frozen=True, extra="ignore", coerce_numbers_to_str=True)

    # A bound inside the pattern would take a tenth of a second to compile, at every start.
    id: str = Field(pattern=r"^[\w-]+$", max_length=100)
    title: str = Field(min_length=1, max_length=200)
    script: str = Field(min_length=1, max_length=LONGEST_SCRIPT)
    intent: str = ""
    keywords: Lines = ()
    events: Lines = ()
    commands: Lines = ()

    @field_validator("keywords", "events", "commands")
    @classmethod
    def has_one_line_each(cls, entries: tuple[str, ...]) -> tuple[str, ...]:
        if any(len(entry.strip().splitlines()) > 1 for entry in entries):
            raise ValueError("each entry must be one line; write a list, and join commands with ;")
        return entries

    @property
    def activity(self) -> dict[str, str]:
        return {"id": self.id, "title": self.title, "script": self.script}
