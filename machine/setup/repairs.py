"""The shipped repairs, written out for what discovery has found. docs/repairs.md lists them."""

import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from machine.discovery.watches import WEB_SERVERS, Watch
from machine.helper.definitions import find_program
from machine.integrations.validators import VALIDATORS
from machine.programs import ask

# A failed restart of one of these could lock the owner out, or end the repair's own verification.
_HANDS_OFF = re.compile(
    r"(?i).*(?:ailab|ai-lab|ssh|dropbear|network|netplan|ifup|dhc(?:p|lient)|connman|wireguard|tailscale|headscale"
    r"|zerotier|netbird|nebula|vpn|strongswan|ipsec|cloudflared|firewall|nftables|iptables|hostapd).*"
    r"|(?:wg|ufw|iwd|frr|bird|ppp|pve-cluster|corosync)(?:[\W_].*)?"
)
_PLAIN_NAME = re.compile(r"[A-Za-z0-9][\w.@-]{0,69}", re.ASCII)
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
_IMAGES = {"docker": "/var/lib/docker", "podman": "/var/lib/containers"}
# Databases call their own data 000003.log, and nobody should be offered to empty who logged in.
_NOT_TO_EMPTY = re.compile(r".*/(?:\d+|auth|audit|secure)\.log|.*\s.*")
_MOST_LOGS = 50


@dataclass(frozen=True)
class Kit:
    """One file of definitions, with the checks that verify its repairs."""

    name: str
    description: str
    tables: dict[str, dict[str, Any]]
    checks: Sequence[Watch]

    @property
    def text(self) -> str:
        lines = ["# Written by `ailab setup`, and yours to change or delete. See docs/repairs.md."]
        for heading, table in self.tables.items():
            section, _, name = heading.partition(".")
            lines += ["", f"[{section}.{json.dumps(name)}]"]
            lines += [
                f"{key} = {json.dumps(each, ensure_ascii=False)}" for key, each in table.items() if each != []
            ]
        return "\n".join(lines) + "\n"


def kits(found: Sequence[Watch]) -> Iterator[Kit]:
    services = [
        each
        for each in found
        if _PLAIN_NAME.fullmatch(each.service) and not _HANDS_OFF.fullmatch(each.service)
    ]
    engines = {
        name: engine
        for engine in reversed(_IMAGES)
        for name in ask(engine, "ps", "--format", "{{.Names}}").split()
    }
    disks = [each for each in found if each.kind == "disk"]
    for watch in services:
        if watch.kind == "unit":
            yield from _of_unit(watch, found)
        elif watch.kind == "container" and watch.target in engines:
            yield _of_container(watch, engines[watch.target])
    yield from filter(None, map(_of_logs, disks))
    yield from _of_housekeeping(disks)
    if os.path.isfile(find_program("ollama")):
        yield _of_ollama([each for each in found if each.service == "ollama"][:1])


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
            "undo": [["@put-back"], ["systemctl", "try-reload-or-restart", unit]],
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
            "instead_of": [f"{each} {noun}{verb} {name}" for each in _IMAGES for noun in ("", "container ")],
        }
        for verb in ("start", "restart")
    }
    return Kit(f"container-{name}", f"start or restart the container {name}", tables, [watch])


def _holds(disk: Watch, path: str) -> bool:
    try:
        return Path(path).stat().st_dev == Path(disk.target).stat().st_dev
    except OSError:
        return False


def _of_logs(disk: Watch) -> Kit | None:
    """Those in /var/log, and on another disk those at its top or in a folder called log or logs."""
    find = ["-xdev", "-maxdepth", "3", "-type", "f", "-name", "*.log", "-printf", r"%s %p\0"]
    roots = ["/var/log"] if _holds(disk, "/var/log") else []
    if disk.target != "/":
        roots.append(disk.target)
    sizes = {path: int(size) for root in roots for size, _, path in _found(ask("find", root, *find))}
    logs = [
        path
        for path in sorted(sizes, key=lambda path: -sizes[path])
        if path.isprintable() and not _NOT_TO_EMPTY.fullmatch(path)
        if re.search(r"/logs?/", path) or str(Path(path).parent) == disk.target
    ][:_MOST_LOGS]
    if not logs:
        return None
    ending = re.sub(r"[^A-Za-z0-9]+", "-", disk.target).rstrip("-")[:70]
    empty = {
        "title": "Empty {log}",
        "arguments.log": logs,
        "steps": [["@empty", "{log}"]],
        "service": disk.service,
        "instead_of": ["truncate -s 0 {log}", "rm {log}", "rm -f {log}"],
    }
    listed = ", ".join(logs[:3]) + (f" and {len(logs) - 3} more" if logs[3:] else "")
    return Kit(
        f"logs{ending}", f"empty a log for good: {listed}", {f"repairs.empty-log{ending}": empty}, [disk]
    )


def _found(printed: str) -> list[tuple[str, str, str]]:
    return [line.partition(" ") for line in printed.split("\0") if line]


def _stands_alone(rule: Path) -> bool:
    """Run by itself, a rule inherits nothing from logrotate.conf. One without its own `rotate` deletes its logs."""
    if not (_PLAIN_NAME.fullmatch(rule.name) and rule.is_file()):
        return False
    stanzas = re.findall(r"(?ms)^[^#\n]*\{\s*$(.*?)^\s*\}", rule.read_text(errors="replace"))
    needed = (r"rotate\s+[1-9]", r"(?:create|copytruncate)\b")
    return bool(stanzas) and all(re.search(rf"(?m)^\s*{each}", text) for text in stanzas for each in needed)


def _of_housekeeping(disks: Sequence[Watch]) -> Iterator[Kit]:
    def kit(name: str, folder: str, description: str, repair: dict[str, Any]) -> Iterator[Kit]:
        if os.path.isfile(find_program(repair["steps"][0][0])):
            for disk in [each for each in disks if _holds(each, folder)][:1]:
                yield Kit(name, description, {f"repairs.{name}": repair | {"service": disk.service}}, [disk])

    vacuum = {
        "title": "Delete the oldest of the journal, down to {size}",
        "arguments.size": ["500M", "100M"],
        "steps": [["journalctl", "--rotate", "--vacuum-size={size}"]],
        "instead_of": ["journalctl --vacuum-size={size}", "journalctl --vacuum-size {size}"],
    }
    yield from kit("vacuum-journal", "/var/log/journal", "delete the oldest of the journal", vacuum)
    rules = sorted(each.name for each in Path("/etc/logrotate.d").glob("*") if _stands_alone(each))
    rotate = {
        "title": "Rotate the logs of {name} now",
        "arguments.name": rules,
        "steps": [["logrotate", "--force", "/etc/logrotate.d/{name}"]],
        "instead_of": ["logrotate -f /etc/logrotate.d/{name}", "logrotate --force /etc/logrotate.d/{name}"],
    }
    if rules:
        yield from kit("rotate-logs", "/var/log", "rotate logs now, by a rule in /etc/logrotate.d", rotate)
    for engine, folder in _IMAGES.items():
        prune = {
            "title": f"Remove the dangling images of {engine}",
            "steps": [[engine, "image", "prune", "--force"]],
            "instead_of": [f"{engine} image prune{option}" for option in ("", " -f", " --force")],
        }
        yield from kit(f"prune-{engine}-images", folder, f"remove the dangling images of {engine}", prune)


def _of_ollama(checks: Sequence[Watch]) -> Kit:
    unload = {
        "title": "Unload {model} from Ollama",
        "arguments.model.pattern": "[A-Za-z0-9][A-Za-z0-9._:/-]*",
        "steps": [["ollama", "stop", "{model}"]],
        "service": "ollama",
        "cooldown": 30,
    }
    return Kit("ollama-models", "unload a model from Ollama", {"repairs.unload-model": unload}, checks)
