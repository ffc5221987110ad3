import json
import os
import sys
import tempfile
import tomllib
from dataclasses import asdict
from pathlib import Path
from typing import Any

from django.conf import settings
from dotenv import set_key

from ailab.core.actions import create_first_users
from ailab.core.config import DEFAULT_PORT, Source
from ailab.core.database import migrate
from ailab.core.files import replace
from ailab.core.management.base import AppCommand
from ailab.core.management.commands.up import EVERYWHERE
from ailab.core.models import User
from ailab.core.nodes import LOCAL, names
from governance.actions import allow_reads
from governance.queries import triage_user
from governance.standing import LONGEST_TRIAGE_MINUTES
from incidents.models import Check
from incidents.watchdog.definitions import apply
from incidents.watchdog.probes import probe_all
from incidents.watchdog.states import Result
from modes.actions import write_mode
from modes.queries import read_mode
from modes.rules import Mode


def _toml(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _is_worth_watching(check: dict[str, str]) -> bool:
    """Many servers have no front page. Its check would always fail, and no repair would ever be verified."""
    return check["kind"] != Check.Kind.HTTP or probe_all([Check(**check)])[0].result is Result.UP


class Command(AppCommand):
    help = "The part of `ailab setup` that runs as the server's user. It reads and writes JSON."

    def handle(self, **options: Any) -> None:
        wishes, source = json.load(sys.stdin), Source.load(os.environ)
        migrate()
        self.configure(wishes["socket"], pack=wishes["pack"])
        self.list_urls(wishes["urls"])
        self.watch(wishes["checks"], wishes["node"])
        credentials = create_first_users() if wishes["node"] == LOCAL else None
        if wishes.get("diagnosis"):
            self.allow_diagnosis(wishes["node"])
        host, port = source.text("HOST", "127.0.0.1"), source.number("PORT", DEFAULT_PORT, most=65535)
        host = EVERYWHERE.get(host, host)
        address = settings.AILAB.public_url or f"http://{f'[{host}]' if ':' in host else host}:{port}"
        answer = {
            "host": host,
            "port": port,
            "address": address,
            "credentials": credentials and asdict(credentials),
        }
        self.stdout.write(json.dumps(answer))

    def configure(self, socket: str, *, pack: bool) -> None:
        config, changes = settings.AILAB, {}
        if config.helper_socket is None:
            changes["AILAB_HELPER_SOCKET"] = socket
        if pack and "host" not in config.policy_packs:
            changes["AILAB_POLICY_PACKS"] = ",".join([*config.policy_packs, "host"])
        # Left by a trial with ./scripts/start, as another user.
        if os.path.lexists(config.workspace) and config.workspace.lstat().st_uid != os.geteuid():
            changes["AILAB_WORKSPACE"] = "/tmp/ai-lab-server"
        for name, value in changes.items():
            set_key(config.home / "ailab.env", name, value, quote_mode="never")

    def allow_diagnosis(self, node: str) -> None:
        """Whoever is root on the machine could be its first admin anyway."""
        admin = User.objects.filter(is_superuser=True, is_active=True).order_by("pk").first()
        if admin is None or node not in names():
            return
        why = "Accepted in `ailab setup`, so that a diagnosis can read"
        if read_mode().mode == Mode.READONLY:
            write_mode(Mode.PLAN, actor=admin, reason=why)
        if read_mode().mode != Mode.EXECUTE or read_mode().expires_at:
            write_mode(Mode.EXECUTE, actor=admin, reason=why)
        allow_reads(triage_user(), actor=admin, minutes=LONGEST_TRIAGE_MINUTES, nodes=[node])

    def list_urls(self, urls: list[str]) -> None:
        path = settings.AILAB.home / "policy/setup.toml"
        listed = tomllib.loads(path.read_text(encoding="utf-8-sig")).get("urls", []) if path.exists() else []
        if new := [url for url in urls if url not in listed]:
            path.parent.mkdir(exist_ok=True)
            heading = (
                "# What curl may GET. `ailab setup` rewrites this file, so keep your own rules in another."
            )
            replace(path, [f"{heading}\nurls = {_toml([*listed, *new])}\n".encode()])

    def watch(self, checks: list[dict[str, str]], node: str) -> None:
        """A check that the owner has already, by its name or by its target, is left as it is."""
        names = set(Check.objects.values_list("name", flat=True))
        targets = set(Check.objects.filter(runs_on=node).values_list("kind", "target"))
        tables = []
        for check in checks:
            name = check["name"] if node == LOCAL else f"{check['name']} on {node}"[-100:]
            if (
                name not in names
                and (check["kind"], check["target"]) not in targets
                and _is_worth_watching(check)
            ):
                values = {**check, "name": name, "node": node, "runs_on": node, "interval": 30}
                tables += ["[[check]]", *(f"{key} = {_toml(value)}" for key, value in values.items())]
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".toml") as file:
            print(*tables, sep="\n", file=file, flush=True)
            apply(Path(file.name), actor="setup")
