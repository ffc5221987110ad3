"""What Docker or Podman says of a container, through the helper's `inspect`."""

import json
import re
import time
from typing import Any

from ailab.core.config.current import current_config
from ailab.core.text.phrases import Phrase
from machine.helper.client import Helper
from machine.helper.definitions import Read, choose
from machine.helper.lives import Life
from machine.helper.protocol import Refused
from machine.probes.results import Outcome, Result, unknown


def container_state(name: str, timeout: float) -> Outcome:
    inspected = _inspect(name, timeout)
    if inspected is None:
        return Outcome(Result.DOWN, Phrase("There is no container {}", name))
    if isinstance(inspected, str):
        return unknown(inspected)
    state, life = inspected["State"], Life.of_container(inspected)
    if not life.is_running:
        cause = "out of memory" if state.get("OOMKilled") else f"exit code {state.get('ExitCode')}"
        detail = Phrase("The container {} is {} ({})", name, state.get("Status"), cause)
        return Outcome(Result.DOWN, detail, life=life)
    # Before version 4, Podman had the second name for it.
    match (state.get("Health") or state.get("Healthcheck") or {}).get("Status"):
        case "unhealthy":
            return Outcome(Result.DEGRADED, Phrase("The container {} is unhealthy", name), life=life)
        case "starting":
            return Outcome(Result.STARTING, Phrase("The container {} is starting", name), life=life)
    return Outcome(Result.UP, "", life=life)


def _inspect(name: str, timeout: float) -> dict[str, Any] | str | None:
    """What the engine says, None if it does not exist, or why nobody can say."""
    config = current_config()
    if config.helper_socket is None:
        return "this node has no helper. Install it with `sudo ./scripts/install`"
    helper, deadline = Helper(config.helper_socket, config.home), time.monotonic() + timeout
    failures = []
    try:
        for engine in ("docker", "podman"):
            read = choose(helper.reads().values(), argv := [engine, "inspect", name])
            if read and read.is_installed(engine):
                code, output, errors = _ask(helper, read, argv, deadline)
                if code == 0:
                    return dict(json.loads(output)[0])
                failures.append(errors.strip()[:200])
    except (Refused, LookupError) as error:
        return str(error)
    if any(re.search(r"(?i)no such (container|object)", each) for each in failures):
        return None
    return failures[0] if failures else "the helper has no read for Docker or Podman"


def _ask(helper: Helper, read: Read, argv: list[str], deadline: float) -> tuple[int, str, str]:
    streams = {1: bytearray(), 2: bytearray()}
    code = helper.run(
        read.name,
        read.digest,
        argv,
        write=lambda kind, chunk: streams[kind].extend(chunk),
        must_end=lambda: time.monotonic() > deadline,
    )
    if code is None:
        raise TimeoutError
    return code, streams[1].decode(errors="replace"), streams[2].decode(errors="replace")
