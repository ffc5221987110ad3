"""The shipped repairs, written out for what discovery has found. docs/repairs.md lists them."""

import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from machine.discovery.watches import WEB_SERVERS, Watch
from machine.helper.definitions import find_program
from machine.integrations.validators import VALIDATORS
from machine.programs import ask
from machine.setup import housekeeping, reach
from machine.setup.kit import PLAIN_NAME, Kit, Tables

# A repair of these would end its own verification.
_OF_AILAB = re.compile(r"(?i)ai-?lab")
# For any unit, and then for those that keep their files elsewhere too.
_CONFIGURATION = [
    *(f"/etc/{{name}}/*.{ending}" for ending in ("conf", "cfg", "ini", "json", "toml", "yaml", "yml")),
    *(f"/etc/{{name}}/{folder}/*" for folder in ("conf.d", "sites-available", "sites-enabled", "snippets")),
    *("/etc/{name}.conf", "/etc/default/{name}"),
]
_MORE_CONFIGURATION = {
    "caddy": ["/etc/caddy/Caddyfile"],
    "named": ["/etc/bind/named.conf*"],
    "unbound": ["/etc/unbound/unbound.conf.d/*"],
    "dnsmasq": ["/etc/dnsmasq.d/*"],
    "smbd": ["/etc/samba/smb.conf"],
    "redis-server": ["/etc/redis/redis.conf"],
}


def kits(found: Sequence[Watch]) -> Iterator[Kit]:
    engines = {
        name: engine
        for engine in reversed(housekeeping.IMAGES)
        for name in ask(engine, "ps", "--format", "{{.Names}}").split()
    }
    for watch in (
        each for each in found if PLAIN_NAME.fullmatch(each.service) and not _OF_AILAB.search(each.service)
    ):
        if watch.kind == "unit":
            yield from _by_reach(watch.service, list(_of_unit(watch, found)))
        elif watch.kind == "container" and watch.target in engines:
            yield from _by_reach(watch.service, [_of_container(watch, engines[watch.target])])
    yield from housekeeping.kits([each for each in found if each.kind == "disk"])
    if os.path.isfile(find_program("ollama")):
        yield _of_ollama([each for each in found if each.service == "ollama"][:1])


def _by_reach(service: str, whole: list[Kit]) -> Iterator[Kit]:
    """The repairs that can take down more than their service go into a kit that must be asked for."""
    asked: Tables = {}
    for kit in whole:
        reaching = {heading: reach.of_steps(table.get("steps", [])) for heading, table in kit.tables.items()}
        marked = {
            name: table | {"also_stops": reaching[name]}
            for name, table in kit.tables.items()
            if reaching[name]
        }
        harmless = {heading: table for heading, table in kit.tables.items() if heading not in marked}
        if not marked:
            yield kit
        elif any("steps" in table for table in harmless.values()):
            yield replace(kit, description=_names_in(harmless), tables=harmless)
        else:
            marked = harmless | marked
        asked |= marked
    if asked:
        others = dict.fromkeys(each for table in asked.values() for each in table.get("also_stops", ()))
        description = f"{_names_in(asked)}, which can also stop {', '.join(others)}"
        yield Kit(f"asked-{service}", description, asked, whole[0].checks, asked_by=service)


def _names_in(tables: Tables) -> str:
    return ", ".join(
        heading.removeprefix("repairs.") for heading, table in tables.items() if "steps" in table
    )


def _of_unit(watch: Watch, found: Sequence[Watch]) -> Iterator[Kit]:
    name, unit, validator = watch.service, watch.target, VALIDATORS.get(watch.service)
    validate = [["@validate", *validator.split()]] if validator else []
    reloads = ask("systemctl", "show", "--property=CanReload", "--value", "--", unit).strip() == "yes"
    verbs = ["start", "restart", *(["reload"] if reloads else [])]
    # Only a page shows that a web server can no longer read its files.
    urls = [each.url for each in found if each.service == name and each.url] if name in WEB_SERVERS else []
    pages = [Watch("http", url, name) for url in urls]
    checks = [watch, *pages[:1]]

    def doing(verb: str) -> list[list[str]]:
        """A unit that has hit its start limit starts again only after the reset."""
        return [
            *([] if verb == "reload" else [["systemctl", "reset-failed", unit]]),
            ["systemctl", verb, unit],
        ]

    tables: dict[str, dict[str, Any]] = {
        f"repairs.{verb}-{name}": {
            "title": f"{verb.capitalize()} {name}",
            "precondition": validate,
            "steps": doing(verb),
            "service": name,
            "instead_of": [f"systemctl {verb} {name}", f"service {name} {verb}"],
        }
        for verb in verbs
    }
    after = f", after `{validator}`" if validator else ""
    yield Kit(f"unit-{name}", f"{', '.join(verbs[:-1])} or {verbs[-1]} {name}{after}", tables, checks)

    patterns = [each.format(name=name) for each in _CONFIGURATION] + _MORE_CONFIGURATION.get(name, [])
    if files := [each for each in patterns if _is_there(each)]:
        restore = {
            "title": f"Take back the last change to the configuration of {name}",
            "steps": [["@restore", name], *validate, *doing("restart")],
            "undo": [["@put-back"], ["@as-before", unit]],
            "cooldown": 20,  # The latest change may not be the one at fault.
            "service": name,
        }
        tables = {f"tracked.{name}": {"paths": files}, f"repairs.restore-{name}": restore}
        yield Kit(
            f"files-{name}", f"keep earlier versions of {', '.join(files)}, and restore one", tables, checks
        )

    places = [f"/var/lib/{name}", f"/var/log/{name}", f"/srv/{name}"]
    if name in WEB_SERVERS:
        places.append("/var/www/html")
    if folders := [each for each in places if _is_there(each)]:
        restore = {
            "title": f"Give a folder of {name} its earlier owner and mode",
            "steps": [["@restore", f"{name}-folders"], *doing("start")],
            "undo": [["@put-back"]],
            "service": name,
        }
        tracked = {"paths": folders, "content": False}
        tables = {f"tracked.{name}-folders": tracked, f"repairs.restore-owner-{name}": restore}
        yield Kit(f"owner-{name}", f"restore the owner and mode of {', '.join(folders)}", tables, checks)


def _is_there(pattern: str) -> bool:
    """A folder of snippets counts while it is empty. The helper follows no link, so one is of no use."""
    path = Path(pattern)
    found = [path.parent] if path.name == "*" else path.parent.glob(path.name)
    return any(each.exists() and each.resolve() == each for each in found)


def _of_container(watch: Watch, engine: str) -> Kit:
    name = watch.target
    tables = {
        f"repairs.{verb}-container-{name}": {
            "title": f"{verb.capitalize()} the container {name}",
            "steps": [[engine, verb, name]],
            "service": watch.service,
            "instead_of": [
                f"{each} {noun}{verb} {name}" for each in housekeeping.IMAGES for noun in ("", "container ")
            ],
        }
        for verb in ("start", "restart")
    }
    return Kit(f"container-{name}", f"start or restart the container {name}", tables, [watch])


def _of_ollama(checks: Sequence[Watch]) -> Kit:
    unload = {
        "title": "Unload {model} from Ollama",
        "arguments.model.pattern": "[A-Za-z0-9][A-Za-z0-9._:/-]*",
        "steps": [["ollama", "stop", "{model}"]],
        "service": "ollama",
        "cooldown": 30,
    }
    return Kit("ollama-models", "unload a model from Ollama", {"repairs.unload-model": unload}, checks)
