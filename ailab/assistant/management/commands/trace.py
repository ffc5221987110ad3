from contextlib import suppress
from pathlib import Path
from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from django.utils import timezone

from ailab.assistant import traces
from ailab.assistant.chat import scripted
from ailab.assistant.chat.pipeline import read_model
from ailab.assistant.content import runbooks
from ailab.assistant.content.personas import DEFAULT, folders
from ailab.assistant.llm.backends import targets
from ailab.assistant.models import Profile
from ailab.core.errors import Invalid, Unavailable
from ailab.core.management.base import AppCommand
from ailab.core.process.scratch import in_scratch, repeat_in_scratch
from ailab.core.storage.database import migrate
from ailab.core.text.times import parse_time
from memory.indexing.runtime import runtime


def time(text: str) -> object:
    return parse_time(text, timezone.get_default_timezone())


class Command(AppCommand):
    help = "Export traces, or record a scripted conversation."

    def add_arguments(self, parser: CommandParser) -> None:
        verbs = parser.add_subparsers(dest="verb", required=True)
        export = verbs.add_parser("export", help="print traces as JSONL, oldest first")
        export.add_argument("--persona", default="")
        export.add_argument("--since", type=time, help="epoch seconds or ISO 8601")
        record = verbs.add_parser("record", help="run a script through the pipeline, on a temporary database")
        record.add_argument("script", type=Path, help="a text file with one user message a line")
        record.add_argument("--persona", default=DEFAULT, help="default: %(default)s")
        record.add_argument(
            "--out", type=Path, help="a folder for trace.jsonl and its card (default: trace-PERSONA)"
        )

    def handle(self, *, verb: str, persona: str, **options: Any) -> None:
        migrate()
        if verb == "export":
            for part in traces.export(traces.select(persona, options["since"])):
                self.stdout.write(part, ending="")
        elif in_scratch():
            self.record(options["script"], persona, options["out"] or Path(f"trace-{persona}"))
        else:
            repeat_in_scratch(self.settings_for(options["script"]))

    def settings_for(self, script: Path) -> dict[str, str]:
        """The scratch installation gets this one's personas and first backend, and the script's own persona."""
        if not (found := targets(Profile.GENERAL)):
            raise Unavailable("There is no backend. Set AILAB_LLM_URL and AILAB_LLM_MODEL.")
        beside = [path.parent for path in script.resolve().parent.glob("persona.toml")]
        named = [*beside, *folders(settings.AILAB.home, settings.AILAB.personas)]
        llm = {
            "URL": found[0].url,
            "MODEL": found[0].model,
            "KEY": found[0].key,
            "CONTEXT": str(found[0].window),
        }
        return {"PERSONAS": ",".join(map(str, named)), "TRACE_TEXT": "on"} | {
            f"LLM_{name}": value for name, value in llm.items()
        }

    def record(self, path: Path, persona: str, out: Path) -> None:
        script, data, card = scripted.read_script(path), out / "trace.jsonl", out / "README.md"
        if card.exists() and not data.exists():
            raise Invalid(f"{card} is not a trace's card, and would be overwritten. Choose another --out.")
        if read_model(persona)[0].operates:
            runbooks.install_starters()
            with suppress(Unavailable):  # Each trace says that recall was limited, and why.
                runtime.catch_up()
        turns = []
        for turn in scripted.play(script, persona):
            turns.append(turn)
            self.say(f"{turn.turn}/{len(script)} {turn.intent or 'blocked'}: {turn.user_message}")
        try:
            out.mkdir(parents=True, exist_ok=True)
            data.write_text("".join(traces.export(traces.select())), encoding="utf-8")
            card.write_text(scripted.card(turns, path, data), encoding="utf-8")
        except OSError as error:
            raise Invalid(f"Cannot write in {out}: {error.strerror}.") from error
        self.say(f"Wrote {len(turns)} turns to {data}, and {card}.")
