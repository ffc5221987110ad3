"""The second half of a turn: the model's answer, through the output guard, to the client and the trace."""

import asyncio
import secrets
import time
from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import Any

from ailab.assistant.chat import writer
from ailab.assistant.chat.messages import is_part, text_of
from ailab.assistant.chat.pipeline import ChatRequest
from ailab.assistant.chat.reasoning import ReplyGate, opens_reasoning
from ailab.assistant.chat.upstream import ask
from ailab.assistant.llm.wire import PING, Chunk, as_chunk
from ailab.core.errors import AppError, Unavailable
from ailab.core.text.cleaning import LONG, is_long
from ailab.core.text.phrases import Phrase

NO_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}


@contextmanager
def traced(request: ChatRequest) -> Iterator[None]:
    try:
        yield
    except AppError as error:
        request.turn.error = str(error)
        raise
    except (asyncio.CancelledError, GeneratorExit):
        request.turn.error = Phrase("The client left.")
        raise
    finally:
        if request.turn.attempts:
            request.lap("model")
        writer.submit(request)


def own_answer(request: ChatRequest, text: str) -> Chunk:
    request.turn.reply = text
    return {
        "id": f"chatcmpl-{secrets.token_hex(12)}",
        "object": "chat.completion",
        "created": int(time.time()),
        "model": request.body["model"],
        "choices": [{"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}],
        "usage": NO_USAGE,
    }


def without_a_model(request: ChatRequest, error: Unavailable) -> Chunk:
    if not request.offline_reply:
        raise error
    request.turn.error = str(error)
    return own_answer(request, request.offline_reply)


def note_usage(request: ChatRequest, chunk: Chunk) -> None:
    usage = chunk.get("usage")
    if isinstance(usage, dict) and isinstance(tokens := usage.get("prompt_tokens"), int):
        request.prompt_tokens = min(tokens, 10**9)


def content_of(message: dict[str, Any]) -> str:
    content = message.get("content")
    readable = isinstance(content, str) or (isinstance(content, list) and all(map(is_part, content)))
    return text_of(message) if readable else ""


def _gate_for(request: ChatRequest, *, reasoning: bool = False) -> ReplyGate:
    persona = request.persona
    return ReplyGate(persona.output_guard, hold_all=persona.guards.hold_replies, reasoning=reasoning)


async def complete(request: ChatRequest) -> Chunk:
    turn = request.turn
    with traced(request):
        if request.fixed_reply:
            return own_answer(request, request.fixed_reply)
        try:
            [answer] = [chunk async for chunk in ask(request)]
        except Unavailable as error:
            return without_a_model(request, error)
        note_usage(request, answer)
        for choice in answer["choices"]:
            text = content_of(choice.get("message") or {})
            gate = _gate_for(request, reasoning=opens_reasoning(text))
            guard = partial(gate.feed, text, last=True)
            free = await asyncio.to_thread(guard) if is_long(text) else guard()
            if gate.rule:
                turn.safety_output_blocked, turn.guard_rule = True, gate.rule
                choice.update(
                    message={"role": "assistant", "content": request.fallback},
                    finish_reason="stop",
                    logprobs=None,
                )
            elif free != text:
                choice.update(message=choice["message"] | {"content": free}, logprobs=None)
        first = answer["choices"][0].get("message") or {}
        turn.reply, turn.tool_calls = content_of(first), first.get("tool_calls") or []
        return answer


async def stream(request: ChatRequest) -> AsyncGenerator[Chunk, None]:
    with traced(request):
        if request.fixed_reply:
            for chunk in ending(request, as_chunk(own_answer(request, request.fixed_reply))):
                yield chunk
            return
        relay = Relay(request)
        try:
            async with aclosing(ask(request)) as chunks:
                async for chunk in chunks:
                    passed = chunk if chunk is PING else await relay.pass_on(chunk)
                    if request.turn.safety_output_blocked:
                        last = ending(request, passed)
                        break
                    yield passed
                else:
                    last = [rest] if (rest := await asyncio.to_thread(relay.rest)) else []
        except Unavailable as error:
            last = ending(request, as_chunk(without_a_model(request, error)))
        for chunk in last:
            yield chunk


def ending(request: ChatRequest, chunk: Chunk) -> list[Chunk]:
    """A stream that AI-LAB ends itself. Usage, if it was asked for, is a last chunk without choices."""
    options = request.body.get("stream_options")
    if not (isinstance(options, dict) and options.get("include_usage")):
        return [chunk]
    return [chunk | {"usage": None}, chunk | {"choices": [], "usage": chunk.get("usage") or NO_USAGE}]


class Relay:
    """Passes chunks on, changing nothing but how much of the content is let through so far."""

    def __init__(self, request: ChatRequest) -> None:
        self.request = request
        self.gates = defaultdict[int, ReplyGate](partial(_gate_for, request))
        self.scores = defaultdict[int, list[Any]](list)
        self.calls: dict[str, dict[str, Any]] = {}
        self.envelope: Chunk = {}

    async def pass_on(self, chunk: Chunk) -> Chunk:
        """A long text is guarded in a thread, or it would stop every other request."""
        size = sum(gate.holding for gate in self.gates.values())
        size += sum(len(content_of(choice.get("delta") or {})) for choice in chunk.get("choices") or [])
        return await asyncio.to_thread(self.guard, chunk) if size > LONG else self.guard(chunk)

    def guard(self, chunk: Chunk, *, last: bool = False) -> Chunk:
        turn, self.envelope = self.request.turn, chunk
        note_usage(self.request, chunk)
        for choice in chunk.get("choices") or []:
            delta, gate = choice.get("delta") or {}, self.gates[choice.get("index", 0)]
            text = content_of(delta)
            free = gate.feed(text, last=last or bool(choice.get("finish_reason")))
            if gate.rule:
                turn.safety_output_blocked, turn.guard_rule = True, gate.rule
                free = f"\n\n{self.request.fallback}" if gate.has_released else self.request.fallback
                choice.update(
                    delta={"role": "assistant", "content": free}, finish_reason="stop", logprobs=None
                )
            else:
                self.hold_logprobs(choice, holding=bool(gate.holding))
                if free != text:
                    choice["delta"] = delta | {"content": free}
            if not choice.get("index"):
                turn.reply += free
                self.collect((choice.get("delta") or {}).get("tool_calls"))
        return chunk

    def hold_logprobs(self, choice: Chunk, *, holding: bool) -> None:
        """They spell the text out, so they wait until none of it is held."""
        logprobs = choice["logprobs"] if isinstance(choice.get("logprobs"), dict) else {}
        waiting = self.scores[choice.get("index", 0)]
        if isinstance(logprobs.get("content"), list):
            waiting += logprobs["content"]
        if waiting:
            choice["logprobs"] = None if holding else logprobs | {"content": waiting.copy()}
        if not holding:
            waiting.clear()

    def collect(self, fragments: Any) -> None:
        """For the trace. Names and arguments may both arrive in pieces."""
        for fragment in fragments if isinstance(fragments, list) else []:
            if isinstance(fragment, dict) and isinstance(function := fragment.get("function") or {}, dict):
                blank = {
                    "id": fragment.get("id"),
                    "type": "function",
                    "function": {"name": "", "arguments": ""},
                }
                index = str(fragment.get("index"))
                call = self.calls.get(index)
                # Some servers give every call the same index, or none. A new id and name begin a new call.
                if not call or (function.get("name") and fragment.get("id") not in (None, "", call["id"])):
                    call = self.calls[index] = blank
                    self.request.turn.tool_calls.append(call)
                for part in ("name", "arguments"):
                    call["function"][part] += str(function.get(part) or "")

    def rest(self) -> Chunk | None:
        """What is still held when a stream ends without a finish reason."""
        choices: list[Chunk] = [
            {"index": index, "delta": {}, "finish_reason": None}
            for index, gate in self.gates.items()
            if gate.holding
        ]
        return self.guard(self.envelope | {"choices": choices, "usage": None}, last=True) if choices else None
