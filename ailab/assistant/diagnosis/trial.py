"""For `ailab doctor`: whether a backend can follow a schema, and how much of a prompt it really reads."""

import secrets
import time
from collections.abc import Iterator

from ailab.assistant.diagnosis.calling import request_for, send
from ailab.assistant.diagnosis.prompts import Dropped, object_in, schema_of, text_in
from ailab.assistant.llm.backends import Target
from ailab.assistant.llm.failover import BackendError, Call
from ailab.assistant.llm.wire import Chunk
from ailab.core.doctor import Finding, ok, warning
from ailab.core.errors import AppError

# A model that is not loaded yet takes about 40 seconds.
_PATIENCE = 90
# Twice Ollama's usual window. More would keep a processor busy for many minutes.
_MOST_TOKENS = 8192
_COLOURS = ["red", "green", "blue"]


def try_out(target: Target) -> Iterator[Finding]:
    try:
        yield _schema(target)
        yield _window(target)
    except AppError as error:
        yield warning(f"{target.name} could not be tested to the end. {error}")


def _answer(body: dict[str, object], target: Target) -> Chunk:
    deadline = time.monotonic() + _PATIENCE
    return send(Call(body, [target]), lambda: time.monotonic() < deadline)


def _schema(target: Target) -> Finding:
    schema = schema_of(colour={"type": "string", "enum": _COLOURS})
    answer = _answer(request_for("Pick any colour.", schema, target.window), target)
    try:
        follows = object_in(text_in(answer["choices"][0].get("message") or {})).get("colour") in _COLOURS
    except Dropped:
        follows = False
    if follows:
        return ok(f"{target.name} follows a JSON schema")
    return warning(
        f"{target.name} does not follow a JSON schema, so its diagnoses are dropped. Update its server."
    )


def _window(target: Target) -> Finding:
    """Each of these words is one token, and a server that cuts a prompt counts what is left of it."""
    sent = int(min(target.window, _MOST_TOKENS) * 0.9)
    message = {"role": "user", "content": secrets.token_hex(4) + " a" * sent}
    fix = "Raise it there (for Ollama, OLLAMA_CONTEXT_LENGTH), or lower the backend's context window."
    try:
        usage = _answer({"messages": [message], "max_tokens": 1}, target).get("usage")
    except BackendError:
        return warning(f"{target.name} refuses a prompt of {sent:,} tokens, so its window is smaller. {fix}")
    if not isinstance(usage, dict) or not isinstance(read := usage.get("prompt_tokens"), int):
        return warning(f"{target.name} does not count tokens, so its real window is not known.")
    if read < sent:
        return warning(
            f"{target.name} read only {read:,} tokens of {sent:,}, so that is its real window. {fix}"
        )
    return ok(f"{target.name} reads a prompt of {read:,} tokens whole")
