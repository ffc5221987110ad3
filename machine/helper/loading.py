import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from machine.helper.definitions import Definition, Read
from machine.helper.protocol import Refused
from machine.helper.repairs import Repair, Tracked

_SECTIONS: dict[str, type[Definition]] = {kind.section: kind for kind in (Read, Repair, Tracked)}


@dataclass(frozen=True)
class Definitions:
    reads: dict[str, Read] = field(default_factory=dict)
    repairs: dict[str, Repair] = field(default_factory=dict)
    tracked: dict[str, Tracked] = field(default_factory=dict)

    def add(self, text: str) -> None:
        """Take in one file. Raises ValueError, with the key at fault first."""
        for section, tables in tomllib.loads(text).items():
            if section not in _SECTIONS or not isinstance(tables, dict):
                raise ValueError(
                    f"{section}: is not known. Write [reads.NAME], [repairs.NAME] or [tracked.NAME] tables"
                )
            known = getattr(self, section)
            if twice := tables.keys() & known.keys():
                raise ValueError(f"{section}.{min(twice)}: is defined in another file too")
            known |= {name: _SECTIONS[section].from_table(name, table) for name, table in tables.items()}


def load_definitions(folder: Path, pattern: str = "*.toml") -> Definitions:
    definitions = Definitions()
    for path in sorted(folder.glob(pattern)):
        try:
            definitions.add(path.read_text(encoding="utf-8-sig"))
        except (OSError, ValueError) as error:
            raise Refused(f"{path}: {error}.") from error
    for repair in definitions.repairs.values():
        if repair.restores and repair.restores not in definitions.tracked:
            raise Refused(f"{folder}: repairs.{repair.name}.steps: there is no [tracked.{repair.restores}].")
    return definitions


def load_reads(folder: Path, pattern: str = "*.toml") -> Mapping[str, Read]:
    return load_definitions(folder, pattern).reads
