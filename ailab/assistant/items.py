"""Curated items: Markdown files, with optional YAML front matter."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

import yaml
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, field_validator

from ailab.core.errors import Invalid
from ailab.core.records import read_text
from ailab.core.text import fold, storable
from memory.words import WORD, stem

LONGEST_SCRIPT = 60_000
FRONT_MATTER = re.compile(r"\A\s*---[ \t]*\n(.*?)^---[ \t]*(?:\n|\Z)", re.DOTALL | re.MULTILINE)
HEADING = re.compile(r"^#+ +(.+)$", re.MULTILINE)

Lines = Annotated[
    tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value or ())
]


class CuratedItem(BaseModel):
    # Other tools keep their own fields in front matter.
    model_config = ConfigDict(frozen=True, extra="ignore", coerce_numbers_to_str=True)

    id: str = Field(pattern=r"^[\w-]{1,100}$")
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


def explain(path: Path, error: ValidationError) -> Invalid:
    problems = (f"{'.'.join(map(str, each['loc']))}: {each['msg']}".lstrip(": ") for each in error.errors())
    return Invalid(f"{path}: {'; '.join(problems)}.")


def read_item(path: Path) -> CuratedItem:
    text = storable(read_text(path))
    front = FRONT_MATTER.match(text)
    script = text[front.end() if front else 0 :].strip()
    try:
        fields: Any = (yaml.safe_load(front[1]) if front else None) or {}
        if not isinstance(fields, dict):
            raise Invalid(f"{path}: the front matter must be `name: value` lines.")
        heading = HEADING.search(script)
        defaults = {
            "id": re.sub(r"[^\w-]+", "-", path.stem).lower(),
            "title": heading[1] if heading else path.stem,
        }
        return CuratedItem.model_validate(defaults | fields | {"script": script})
    except ValidationError as error:
        raise explain(path, error) from error
    except (yaml.YAMLError, ValueError) as error:  # An impossible date is a ValueError.
        raise Invalid(
            f"{path}: the front matter is not valid YAML: {' '.join(str(error).split())}"
        ) from error


def read_items(folder: Path) -> list[CuratedItem]:
    paths = sorted(
        path
        for path in folder.rglob("*")
        if path.suffix.lower() == ".md"
        and not path.is_dir()
        and path.name[0] != "_"
        and not any(part[0] == "." for part in path.relative_to(folder).parts)
    )
    items: dict[str, CuratedItem] = {}
    for path in paths:
        if (item := read_item(path)).id in items:
            raise Invalid(f"{path}: another file has the id {item.id}. Set `id` in its front matter.")
        items[item.id] = item
    return list(items.values())


def stems(text: str) -> set[str]:
    return {stem(word) for word in WORD.findall(fold(text))}


def by_keywords(items: Iterable[CuratedItem], text: str) -> CuratedItem | None:
    """The item with the most words in keyword phrases that the text holds whole."""
    asked = stems(text)
    scores = {
        item: sum(len(words) for words in map(stems, item.keywords) if words <= asked) for item in items
    }
    return max((item for item in scores if scores[item]), key=scores.__getitem__, default=None)
