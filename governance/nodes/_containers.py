"""Answers the watchdog's questions about containers, through the helper's `inspect`."""

import json
import re
import time
from typing import Any

from ailab.core.config._current import current_config
from governance.host import Helper, Read, Refused, choose


def inspect(name: str, timeout: float) -> dict[str, Any] | str | None:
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
