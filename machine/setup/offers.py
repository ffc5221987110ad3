"""What setup proposes to watch and to allow. Each is offered once, so what the owner removes stays removed."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from machine.discovery.watches import Watch, discover
from machine.helper.definitions import SHIPPED
from machine.helper.loading import Definitions, files_in, load_reads
from machine.setup.kit import Kit, text_of
from machine.setup.places import BACKUPS, DEFINITIONS
from machine.setup.repairs import kits

PACK, DIAGNOSIS, BACKUP = "pack", "diagnosis", "backups"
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

    @property
    def asked_by(self) -> str:
        return self.kit.asked_by if self.kit else ""


def offers(renewed: Mapping[Path, str]) -> Iterator[Offer]:
    """`renewed` has the files that are about to change."""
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
    defined = Definitions()
    for path in files_in(DEFINITIONS):
        with suppress(OSError, ValueError, RecursionError):  # The helper leaves that file out.
            defined.add(renewed[path] if path in renewed else path.read_text(encoding="utf-8-sig"))
    for kit in (each for each in kits(found) if not each.path.exists()):
        with suppress(ValueError):  # The owner has defined one of its names.
            defined.add(text_of(kit.tables))
            yield Offer(f"repairs {kit.name}", _REPAIR, kit.description, kit=kit)
    yield Offer(BACKUP, "Back up", f"each night, into {BACKUPS}, and keep the last seven")
    yield Offer(
        DIAGNOSIS,
        "Diagnose by itself",
        "switch to execute, and for a year let AI-LAB read a failed service's state and logs, in the admin's name",
    )


def _programs_of(path: Path) -> str:
    reads = load_reads(path.parent, path.name).values()
    installed = {each.split()[0]: read.is_installed(each) for read in reads for each in read.commands}
    here = ", ".join(name for name in installed if installed[name])
    absent = ", ".join(name for name in installed if not installed[name])
    return " ".join(filter(None, [here, f"(once installed: {absent})" if absent else ""]))
