"""Plays a scripted conversation through the real pipeline, and describes the result."""

import asyncio
from collections.abc import Iterator
from pathlib import Path

from django.utils import timezone

from ailab.assistant.chat import replies, writer
from ailab.assistant.chat.messages import Message
from ailab.assistant.chat.pipeline import PREFIX, prepare
from ailab.assistant.models import Turn
from ailab.core.errors import Invalid, Unavailable
from ailab.core.text.records import read_text

LONGEST_REPLY = 200
CARD = """---
configs:
  - config_name: default
    data_files: {data}
---

# A trace of the {persona} persona

{count} turns of `{script}`, run through AI-LAB's pipeline on {date} with an empty database. The user's
messages are scripted, and no real person took part. Replies were written by {models}, at temperature 0
and up to {longest} tokens, or are the persona's fixed texts. No person has checked them.

Guards blocked {inputs} of the messages and {outputs} of the replies. {curated} turns used curated content.

| Field | Holds |
|---|---|
| `turn`, `user_message`, `reply` | The turn's number, what came in, and what the user received |
| `safety_input_blocked`, `safety_output_blocked` | Whether a guard stopped the message, or replaced the reply |
| `intent` | What the intent router chose; null if the input was blocked |
| `prompt_messages` | The messages that the model received; null if none was called |
| `activity`, `activity_missing` | The curated item used, and whether it stands in for one that does not exist |
| `profile`, `backend`, `recall`, `timings` | Routing, the recall decision, and each stage's milliseconds |
| `masked` | Whether a secret was masked, which is the only way `prompt_messages` can differ from the prompt |
{constants}"""


def read_script(path: Path) -> list[str]:
    if lines := [line for line in map(str.strip, read_text(path).split("\n")) if line and line[0] != "#"]:
        return lines
    raise Invalid(f"{path} has no messages. Write one a line.")


def play(script: list[str], persona: str) -> Iterator[Turn]:
    messages: list[Message] = []
    with asyncio.Runner() as runner:
        for line in script:
            messages.append({"role": "user", "content": line})
            body = {
                "model": PREFIX + persona,
                "messages": messages,
                "temperature": 0,
                "max_tokens": LONGEST_REPLY,
            }
            request = prepare(body, user="script")
            answer = runner.run(replies.complete(request))
            if request.turn.error:
                raise Unavailable(request.turn.error)
            messages.append(
                {"role": "assistant", "content": answer["choices"][0]["message"].get("content") or ""}
            )
            writer.flush()
            yield request.turn


def card(turns: list[Turn], script: Path, data: Path) -> str:
    models = sorted({f"`{attempt['model']}`" for turn in turns for attempt in turn.attempts})
    return CARD.format(
        data=data.name,
        persona=turns[0].persona,
        count=len(turns),
        script=script.name,
        date=timezone.now().date(),
        models=", ".join(models) or "no model",
        longest=LONGEST_REPLY,
        inputs=sum(turn.safety_input_blocked for turn in turns),
        outputs=sum(turn.safety_output_blocked for turn in turns),
        curated=sum(bool(turn.activity) for turn in turns),
        constants="".join(
            f"| `{name}` | Always {value} |\n" for name, value in turns[0].persona_fields.items()
        ),
    )
