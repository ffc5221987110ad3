"""One call to a model for a diagnosis. It is traced, and is kept out of the routing history, which opens incidents."""

import json
from collections.abc import Callable, Sequence
from typing import Any

from ailab.assistant.chat import writer
from ailab.assistant.diagnosis.prompts import SYSTEM, Dropped, answer_tokens, object_in, text_in
from ailab.assistant.llm.backends import Target, targets
from ailab.assistant.llm.failover import BackendError, Call
from ailab.assistant.llm.wire import Chunk
from ailab.assistant.models import Profile, Turn
from ailab.core.errors import AppError
from ailab.core.text.cleaning import shorten, storable
from ailab.core.text.phrases import Phrase
from governance.queries import TRIAGE
from incidents.intake.history import CLIENTS_FAULT

PERSONA = "diagnosis"
# Thinking would use up the output limit. Ollama reads the first, and llama.cpp and vLLM the second.
_WITHOUT_THINKING = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": False}}
_LONGEST_REPLY = 20_000


def trusted_targets() -> list[Target]:
    return [target for target in targets(Profile.REASONING) if target.reads_evidence]


def request_for(question: str, schema: dict[str, Any], window: int) -> dict[str, Any]:
    """The fields are also named in words, for a server that ignores the schema."""
    fields = json.dumps({name: each["type"] for name, each in schema["properties"].items()})
    return {
        "messages": [
            {"role": "system", "content": SYSTEM},
            {"role": "user", "content": f"{question}\n\nThe fields of your answer: {fields}"},
        ],
        "temperature": 0,
        "max_tokens": answer_tokens(window),
        "response_format": {
            "type": "json_schema",
            "json_schema": {"name": "answer", "strict": True, "schema": schema},
        },
    }


def send(call: Call, goes_on: Callable[[], bool]) -> Chunk:
    """A server may refuse options that it does not know, so it gets a second try without them."""
    plain = call.body
    try:
        call.body = plain | _WITHOUT_THINKING
        return call.wait(goes_on)
    except BackendError as error:
        if error.status not in CLIENTS_FAULT:
            raise
    call.body = plain
    return call.wait(goes_on)


def ask(
    question: str, schema: dict[str, Any], backends: Sequence[Target], turn: Turn, goes_on: Callable[[], bool]
) -> dict[str, Any]:
    call = Call(request_for(question, schema, min(target.window for target in backends)), backends)
    turn.user, turn.persona, turn.profile = TRIAGE, PERSONA, Profile.REASONING
    turn.prompt_messages = call.body["messages"]
    try:
        choice = send(call, goes_on)["choices"][0]
        turn.backend = call.attempts[-1].target.name
        turn.reply = shorten(storable(text_in(choice.get("message") or {})), _LONGEST_REPLY)
        if choice.get("finish_reason") == "length":
            raise Dropped(Phrase("The model used up its output limit before it had answered."))
        return object_in(turn.reply)
    except (AppError, Dropped) as error:
        turn.error = str(error)
        raise
    finally:
        turn.attempts = [attempt.trace for attempt in call.attempts]
        turn.timings = {"model": round(sum(attempt.latency_ms for attempt in call.attempts), 2)}
        writer.masked(turn, backends).save()
