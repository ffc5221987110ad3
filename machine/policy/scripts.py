"""Freezes the text that a python3 stage will run."""

import os
import stat
from collections.abc import Mapping

from ailab.core.text.phrases import Phrase
from machine.kernel.launcher import open_exactly
from machine.policy.arguments import Call
from machine.policy.plan import Flow, Link, Script, Stage
from machine.policy.roots import resolve
from machine.policy.verdict import Refusal

MOST_SCRIPT_BYTES = 256 * 1024

# What earlier stages leave in each file: its text, or None if that cannot be known.
Written = Mapping[str, str | None]


def freeze_script(stage: Stage, call: Call, written: Written, workspace_changed: bool) -> Script:
    arguments = call.script_arguments
    if call.code is not None:
        return Script("-c", call.code, arguments)
    name = call.script_file or "-"
    if name != "-":
        path = resolve(name, stage.directory)
    elif (source := standard_input(stage)) is None:
        what = "the output of another stage" if stage.link is Link.PIPE else "no script"
        raise Refusal("python3", Phrase("would run {}", what), "Give it a file, -c CODE or a here-document.")
    elif source[0] is Flow.TEXT:
        return Script(name, source[1], arguments)
    else:
        path = source[1]
    if workspace_changed or written.get(path, "") is None:
        fix = Phrase(
            "Send two proposals: the write first, then the script. Or write it with `cat > FILE <<'EOF'`."
        )
        raise Refusal(name, "could be changed by an earlier stage, so it cannot be frozen", fix)
    if (text := written.get(path)) is not None:
        return Script(name, text, arguments)
    return Script(name, read_script(name, path), arguments, from_disk=True)


def standard_input(stage: Stage) -> tuple[Flow, str] | None:
    inputs = [(redirect.flow, redirect.target) for redirect in stage.redirects if redirect.descriptor == 0]
    return inputs[-1] if inputs else None


def literal_write(stage: Stage) -> tuple[str, str] | None:
    """The file and its text, if the stage is exactly `cat > FILE <<'EOF'`."""
    flows = {(redirect.descriptor, redirect.flow): redirect.target for redirect in stage.redirects}
    is_bare_cat = len(stage.argv) == 1 and stage.program.endswith("/cat") and len(stage.redirects) == 2
    if is_bare_cat and set(flows) == {(0, Flow.TEXT), (1, Flow.WRITE)}:
        return flows[1, Flow.WRITE], flows[0, Flow.TEXT]
    return None


def read_script(name: str, path: str) -> str:
    try:
        descriptor = open_exactly(path, os.O_RDONLY | os.O_NONBLOCK)
    except OSError as error:
        fix = Phrase("Write the script first, with `cat > FILE <<'EOF'`.")
        raise Refusal(name, Phrase("cannot be read for review ({})", error.strerror), fix) from None
    if not stat.S_ISREG(os.fstat(descriptor).st_mode):
        os.close(descriptor)
        raise Refusal(name, "is not a regular file", "Name the script's own file.")
    with os.fdopen(descriptor, "rb") as file:
        content = file.read(MOST_SCRIPT_BYTES + 1)
    if len(content) > MOST_SCRIPT_BYTES:
        raise Refusal(
            name, Phrase("is over {} KiB, too long to review", MOST_SCRIPT_BYTES // 1024), "Shorten it."
        )
    try:
        text = content.decode("utf-8-sig")
    except UnicodeDecodeError:
        text = "\x00"
    if "\x00" in text:
        raise Refusal(name, "is not UTF-8 text, so it cannot be reviewed", "Save it as UTF-8.")
    # Python ends a line at a lone carriage return too, and the reviewer must see the same lines.
    return text.replace("\r\n", "\n").replace("\r", "\n")
