"""What Docker or Podman says of a container, through the helper's `inspect`."""

import json
import re
import time
from typing import Any

from ailab.core.config.current import current_config
from ailab.core.text.phrases import Phrase
from machine.helper.client import Helper
from machine.helper.definitions import Read, choose
from machine.helper.protocol import Refused
from machine.probes.results import Result


def container_state(name: str, timeout: float) -> tuple[Result, str]:
    state = _inspect(name, timeout)
    if state is None:
        return Result.DOWN, Phrase("There is no container {}", name)
    if isinstance(state, str):
        return Result.DEGRADED, Phrase("Its state is not known: {}", state)
    if state.get("Status") != "running":
        cause = "out of memory" if state.get("OOMKilled") else f"exit code {state.get('ExitCode')}"
        return Result.DOWN, Phrase("The container {} is {} ({})", name, state.get("Status"), cause)
    if (state.get("Health") or {}).get("Status") == "unhealthy":
        return Result.DEGRADED, Phrase("The container {} is unhealthy", name)
    return Result.UP, ""


def _inspect(name: str, timeout: float) -> dict[str, Any] | str | None:
    """Its State, None if it does not exist, or why nobody can say."""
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
                    return dict(json.loads(output)[0]["State"])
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
