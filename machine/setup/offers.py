"""What setup proposes to watch and to allow. Each is offered once, so what the owner removes stays removed."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from ailab.core.errors import Misconfigured
from machine.discovery.watches import Watch, discover
from machine.helper.definitions import SHIPPED
from machine.helper.loading import load_definitions, load_reads
from machine.setup.installing import write
from machine.setup.places import DEFINITIONS, HOME
from machine.setup.repairs import Kit, kits

RECORD = Path("/etc/ailab/setup.json")
PACK, DIAGNOSIS = "pack", "diagnosis"
_REPAIR = "Repair as root, each time that a person approves. Each also gets the check that verifies it"


@dataclass(frozen=True)
class Offer:
    key: str
    heading: str
    description: str
    watch: Watch | None = None
    url: str | None = None
    definitions: Path | None = None
    kit: Kit | None = None


@dataclass
class Record:
    """What was offered, and which release was last started."""

    offered: list[str] = field(default_factory=list)
    release: str = ""

    @classmethod
    def load(cls) -> Self:
        try:
            return cls(**json.loads(RECORD.read_text())) if RECORD.exists() and HOME.is_dir() else cls()
        except (ValueError, TypeError) as error:
            raise Misconfigured(
                f"{RECORD} is damaged ({error}). Delete it, and all is offered again."
            ) from error

    def save(self) -> None:
        write(RECORD, json.dumps(asdict(self), indent=2) + "\n")


def offers() -> Iterator[Offer]:
    found, allow = discover(), "Allow, each time that a person approves"
    for watch in found:
        yield Offer(f"{watch.kind} {watch.target}", "Watch", watch.name, watch=watch)
    yield Offer(PACK, allow, "the host pack: read /etc, /var/log and the journal, and list any folder")
    for path in sorted(SHIPPED.glob("*.toml")):
        if not (DEFINITIONS / path.name).exists():
            yield Offer(
                f"reads {path.stem}", allow, f"as root, {path.stem}: {_programs_of(path)}", definitions=path
            )
    for url in filter(None, (watch.url for watch in found)):
        yield Offer(f"url {url}", allow, f"curl may GET {url}", url=url)
    # A name that is defined twice would stop the helper.
    defined = load_definitions(DEFINITIONS)
    for kit in kits(found):
        if not file_of(kit).exists():
            with suppress(ValueError):
                defined.add(kit.text)
                yield Offer(f"repairs {kit.name}", _REPAIR, kit.description, kit=kit)
    yield Offer(
        DIAGNOSIS,
        "Diagnose by itself",
        "switch to execute, and for a year let AI-LAB read a failed service's state and logs, in the admin's name",
    )


def file_of(kit: Kit) -> Path:
    return DEFINITIONS / f"repair-{kit.name}.toml"


def _programs_of(path: Path) -> str:
    reads = load_reads(path.parent, path.name).values()
    installed = {each.split()[0]: read.is_installed(each) for read in reads for each in read.commands}
    here = ", ".join(name for name in installed if installed[name])
    absent = ", ".join(name for name in installed if not installed[name])
    return " ".join(filter(None, [here, f"(once installed: {absent})" if absent else ""]))
