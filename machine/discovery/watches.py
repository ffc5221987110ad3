"""Finds what is worth watching on this machine. It only looks, and connects to nothing."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from machine.programs import ask

# The system's own plumbing, and AI-LAB.
_UNREMARKABLE = re.compile(
    r"(?:systemd-|ailab|dbus|getty|serial-getty|console-|user@|polkit|udisks|upower|accounts-daemon|cloud-|snapd"
    r"|ModemManager|wpa_supplicant|multipathd|irqbalance|unattended-upgrades|podman|netavark|blk-|lvm2-|e2scrub).*"
)
WEB_SERVERS = ("nginx", "apache2", "httpd", "caddy", "lighttpd", "traefik")
_WEB_PORTS = {80: "http", 443: "https", 3000: "http", 8000: "http", 8080: "http", 8096: "http", 8443: "https"}
_FILE_SYSTEMS = (
    "ext2",
    "ext3",
    "ext4",
    "xfs",
    "btrfs",
    "zfs",
    "f2fs",
    "nfs",
    "nfs4",
    "cifs",
    "fuse.mergerfs",
)
_OF_CONTAINERS = re.compile(r"/(?:var/lib/(?:docker|containers|kubelet|lxc)|snap|run|proc|sys|dev)/.*")
# Above it, a port is chosen anew at each start.
_LAST_FIXED_PORT = 32767


@dataclass(frozen=True)
class Watch:
    """A check, in the watchdog's words."""

    kind: str
    target: str
    service: str

    @property
    def name(self) -> str:
        return {
            "unit": self.target,
            "container": f"container {self.target}",
            "tcp": f"{self.service} port {self.target.rpartition(':')[2]}",
            "http": f"{self.service} front page",
            "disk": f"disk {self.target}",
        }[self.kind][-100:]

    @property
    def url(self) -> str | None:
        """Its front page, if it is likely to have one."""
        if self.kind != "tcp":
            return None
        host, _, port = self.target.rpartition(":")
        scheme = _WEB_PORTS.get(int(port), "http" if self.service in WEB_SERVERS else None)
        return f"{scheme}://{host}:{port}/" if scheme else None


def discover() -> list[Watch]:
    return list({each.name: each for each in (*_units(), *_containers(), *_ports(), *_disks())}.values())


def _units() -> Iterator[Watch]:
    """Those that start with the machine and stay: running now, or failed."""
    listed = ask(
        "systemctl",
        "list-units",
        "--type=service",
        "--state=running,failed,activating",
        "--plain",
        "--no-legend",
    )
    names = [line.split()[0] for line in listed.splitlines() if line.strip()]
    wanted = [name for name in names if not _UNREMARKABLE.fullmatch(name)]
    shown = ask("systemctl", "show", "--property=Id,Type,UnitFileState", "--", *wanted) if wanted else ""
    for block in filter(None, shown.split("\n\n")):
        unit = dict(line.partition("=")[::2] for line in block.splitlines())
        if unit.get("UnitFileState") in ("enabled", "generated") and unit.get("Type") != "oneshot":
            yield Watch("unit", unit["Id"], unit["Id"].removesuffix(".service"))


def _containers() -> Iterator[Watch]:
    for engine in ("docker", "podman"):
        for name in ask(engine, "ps", "--format", "{{.Names}}").splitlines():
            if re.fullmatch(r"\w[\w.-]*", name, re.ASCII):
                yield Watch("container", name, name)


def _ports() -> Iterator[Watch]:
    # IPv4 last, so that it wins where a service listens on both.
    for line in sorted(ask("ss", "-Hltnp").splitlines(), key=lambda line: "[" not in line):
        if not (found := re.search(r'(\S+):(\d+)\s+\S+\s+users:\(\("([^"]+)",pid=(\d+)', line)):
            continue
        address, port, program, pid = found.groups()
        service = unit_of(pid) or program
        # sshd logs every connection that only knocks.
        if (
            int(port) <= _LAST_FIXED_PORT
            and not _UNREMARKABLE.fullmatch(service)
            and program not in ("sshd", "systemd")
        ):
            host = {"0.0.0.0": "127.0.0.1", "*": "127.0.0.1", "[::]": "[::1]"}.get(
                address, address.partition("%")[0]
            )
            yield Watch("tcp", f"{host}:{port}", service)


def unit_of(pid: str) -> str | None:
    with suppress(OSError):
        if found := re.search(
            r"/system\.slice/(?:.*/)?([^/\n]+)\.service", Path(f"/proc/{pid}/cgroup").read_text()
        ):
            return found[1]
    return None


def _disks() -> Iterator[Watch]:
    """One folder for each file system that can fill up. A tmpfs counts if the owner put it in fstab."""
    chosen = ask("findmnt", "--fstab", "--raw", "--noheadings", "--output=TARGET").split()
    folders: dict[str, str] = {}
    for line in ask(
        "findmnt", "--raw", "--noheadings", "--options=rw", "--output=TARGET,FSTYPE,SOURCE"
    ).splitlines():
        target, kind, source = (*line.split(" "), "")[:3]
        folder = re.sub(rb"\\x(..)", lambda code: bytes([int(code[1], 16)]), target.encode()).decode(
            errors="replace"
        )
        is_real = kind in _FILE_SYSTEMS or folder == "/" or (kind == "tmpfs" and target in chosen)
        if is_real and not _OF_CONTAINERS.fullmatch(folder):
            device = source.partition("/")[0] if kind == "zfs" else source.partition("[")[0]
            folders.setdefault(folder if kind == "tmpfs" else device, folder)
    yield from (
        Watch("disk", folder, "disk" if folder == "/" else f"disk {folder}"[-100:])
        for folder in folders.values()
    )
