"""The TOML format of a policy file."""

import re
from enum import StrEnum
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from machine.policy.addresses import Address
from machine.policy.verdict import Risk


class Kind(StrEnum):
    """What an operand, or an option's value, may be. A /regular expression/ is also a kind."""

    TEXT = "text"
    NUMBER = "number"
    READ = "read"
    WRITE = "write"
    HEALTH_URL = "health-url"
    SED_SCRIPT = "sed-script"
    AWK_PROGRAM = "awk-program"


def kind(text: str) -> str:
    name = text.removesuffix("...")
    if len(name) > 2 and name.startswith("/") and name.endswith("/"):
        regular_expression(name[1:-1])
    elif name not in list(Kind):
        raise ValueError(f"must be {', '.join(Kind)} or a /regular expression/")
    return text


def regular_expression(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from error
    return text


def absolute(path: str) -> str:
    if not path.startswith("/"):
        raise ValueError("must be an absolute path")
    return path


def _listed_url(text: str) -> str:
    if Address.read(text.removesuffix("*")) is None or "://" not in text:
        raise ValueError("must be a plain URL, such as http://localhost:3000/api/health or http://nas.lan/*")
    return text


def split_words(value: Any) -> Any:
    return value.split() if isinstance(value, str) else value


def split_keys(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    return {name: value for names, value in table.items() for name in names.split()}


Words = Annotated[frozenset[str], BeforeValidator(split_words)]
KindName = Annotated[str, AfterValidator(kind)]
AbsolutePath = Annotated[str, AfterValidator(absolute)]
ProgramName = Annotated[str, Field(pattern=r"^\w[\w.+-]*$")]


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)


class Grants(Table):
    """What the sandbox lets a program reach besides the roots. Paths may hold `*`."""

    read: tuple[AbsolutePath, ...] = ()
    execute: tuple[AbsolutePath, ...] = ()
    devices: tuple[Annotated[str, Field(pattern=r"^/dev/[\w*/\[\]-]+$")], ...] = ()
    users: bool = False
    scratch: bool = False
    memory_mib: int = Field(1024, ge=16)
    # Only built-in rules may have these.
    sockets: tuple[AbsolutePath, ...] = ()
    netlink: bool = False


class Rule(Table):
    path: AbsolutePath | None = None
    syntax: Literal["getopt", "find", "ps", "python", "literal", "test"] = "getopt"
    verbs: Words = frozenset()
    verb_optional: bool = False
    flags: Words = frozenset()
    flag_pattern: Annotated[str, AfterValidator(regular_expression)] | None = None
    values: Annotated[dict[str, KindName], BeforeValidator(split_keys)] = {}
    optional_values: Words = frozenset()
    operands: tuple[KindName, ...] = ()
    operand_pattern: Annotated[str, AfterValidator(regular_expression)] | None = None
    pairs: Words = frozenset()
    requires: Words = frozenset()
    replace_first_operand: Words = frozenset()
    follow_links: Words = frozenset()
    refused: Annotated[dict[str, str], BeforeValidator(split_keys)] = {}
    recursive: Words = frozenset()
    opens_folders: bool = False
    lists: bool = False
    named_only: bool = False
    trial: str = ""
    risk: Risk = Risk.LOW
    grants: Grants = Grants()
    allow: tuple[str, ...] = Field(min_length=1)
    refuse: tuple[str, ...] = ()

    @model_validator(mode="after")
    def only_last_operand_repeats(self) -> Self:
        if any(each.endswith("...") for each in (*self.operands[:-1], *self.values.values())):
            raise ValueError("only the last operand may end in ...")
        return self

    @property
    def kinds(self) -> set[str]:
        return {each.removesuffix("...") for each in (*self.operands, *self.values.values())}


class PolicyFile(Table):
    read_roots: tuple[AbsolutePath, ...] = ()
    read_patterns: tuple[AbsolutePath, ...] = ()
    urls: tuple[Annotated[str, AfterValidator(_listed_url)], ...] = ()
    rules: dict[ProgramName, Rule] = {}
    # Only built-in packs may have these.
    includes: tuple[str, ...] = ()
    list_anywhere: bool = False
    extends: dict[ProgramName, Rule] = {}
    aliases: dict[ProgramName, str] = {}
