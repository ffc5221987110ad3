"""One request to one OpenAI-compatible server, and reading its answer."""

import asyncio
import json
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from contextlib import aclosing
from typing import Any
from weakref import WeakKeyDictionary

import httpx

from ailab.assistant.llm.backends import Target
from ailab.core.errors import Unavailable
from ailab.core.http import error_text, tls_context

Chunk = dict[str, Any]

CONNECT_TIMEOUT = 3
# A stream may pause for the backend's timeout, and last this many times that.
STREAM_TIMEOUTS = 10
MOST_BYTES = 64 * 1024 * 1024
# Stands for an SSE comment, which keeps a slow stream's connection open.
PING: Chunk = {}

clients: WeakKeyDictionary[asyncio.AbstractEventLoop, httpx.AsyncClient] = WeakKeyDictionary()


class Failure(Exception):
    """`status` is for AI-LAB's own client. `answered` says whether the backend itself sent it."""

    def __init__(self, cause: str, status: int = 502, *, answered: bool = False) -> None:
        super().__init__(cause)
        self.status, self.answered = status, answered


def client() -> httpx.AsyncClient:
    if (loop := asyncio.get_running_loop()) not in clients:
        limits = httpx.Limits(max_connections=None, max_keepalive_connections=8, keepalive_expiry=2)
        timeout = httpx.Timeout(None, connect=CONNECT_TIMEOUT)
        clients[loop] = httpx.AsyncClient(
            verify=tls_context(), limits=limits, timeout=timeout, trust_env=False
        )
    return clients[loop]


def wait_for(answering: Coroutine[Any, Any, Chunk], goes_on: Callable[[], bool]) -> Chunk:
    """On a loop of its own, whose connections end with it. That also makes the server stop writing."""

    async def then_hang_up() -> Chunk:
        async with aclosing(client()):
            return await answering

    with asyncio.Runner() as runner:
        task = runner.get_loop().create_task(then_hang_up())
        while not runner.run(asyncio.wait([task], timeout=1))[0]:
            if not goes_on():
                raise Unavailable("The model had not answered in time.", code="no_answer")
        return task.result()


async def post(body: dict[str, Any], target: Target, patience: float) -> AsyncGenerator[Chunk, None]:
    content = json.dumps(body | {"model": target.model})
    headers = {"Content-Type": "application/json", "Accept-Encoding": "identity"}
    headers |= {"Authorization": f"Bearer {target.key}"} if target.key else {}
    request = client().build_request(
        "POST", f"{target.base}/chat/completions", content=content, headers=headers
    )
    started = asyncio.get_running_loop().time()
    async with asyncio.timeout(patience):
        response = await client().send(request, stream=True)
    async with aclosing(response):
        streaming = bool(body.get("stream"))
        if response.is_success and streaming and "json" not in response.headers.get("Content-Type", ""):
            async with aclosing(events(response.aiter_bytes(), target.timeout, started, patience)) as chunks:
                async for chunk in chunks:
                    yield chunk
            return
        whole = bytearray()
        async with asyncio.timeout_at(started + target.timeout):
            async for piece in response.aiter_bytes():
                whole += piece
                if len(whole) > MOST_BYTES:
                    raise Failure("its answer is too large")
    if not response.is_success:
        raise Failure(error_text(bytes(whole)), response.status_code, answered=True)
    if not (answer := parse(bytes(whole))).get("choices"):
        raise Failure("its answer has no choices")
    yield as_chunk(answer) if streaming else answer


async def events(
    pieces: AsyncIterator[bytes], pause: float, started: float, patience: float
) -> AsyncGenerator[Chunk, None]:
    """A stream is whole at its [DONE], or if it closes once every choice has its finish reason."""
    buffer, deadline, any_data, finished = bytearray(), started + patience, False, dict[int, bool]()
    while True:
        try:
            async with asyncio.timeout_at(min(deadline, started + pause * STREAM_TIMEOUTS)):
                piece = await anext(pieces, None)
        except (httpx.RemoteProtocolError, httpx.ReadError):
            if finished and all(finished.values()):
                return
            raise
        for line in _whole_lines(buffer, b"\n" if piece is None else piece):
            name, _, value = line.strip().partition(b":")
            if name == b"data" and value.strip() == b"[DONE]":
                if not any_data:
                    raise Failure("its stream was empty")
                return
            if name == b"error":
                raise Failure(error_text(value))
            if name == b"data" and value:
                chunk = parse(value)
                for choice in chunk.get("choices") or []:
                    index = choice.get("index", 0)
                    finished[index] = finished.get(index) or bool(choice.get("finish_reason"))
                yield chunk
                await asyncio.sleep(
                    0
                )  # One piece can hold hundreds of chunks, and other requests must get a turn.
                deadline, any_data = asyncio.get_running_loop().time() + pause, True
            elif line.startswith(b":"):
                yield PING
        if piece is None and finished and all(finished.values()):
            return
        if piece is None or len(buffer) > MOST_BYTES:
            raise Failure("its stream broke off")


def _whole_lines(buffer: bytearray, piece: bytes) -> list[bytes]:
    """Lines are split as bytes, because httpx would also split at a U+2028 inside a string."""
    *lines, unfinished = piece.split(b"\n")
    if lines:
        lines[0] = bytes(buffer) + lines[0]
        buffer.clear()
    buffer += unfinished
    return lines


def parse(content: bytes) -> Chunk:
    try:
        chunk = json.loads(content)
    except (ValueError, RecursionError):
        raise Failure("its answer is not JSON") from None
    if not isinstance(chunk, dict) or chunk.get("error") or chunk.get("object") == "error":
        raise Failure(error_text(content))
    choices = chunk.get("choices") or []
    if not isinstance(choices, list) or not all(map(is_choice, choices)):
        raise Failure("its answer is not a chat completion")
    return chunk


def is_choice(choice: Any) -> bool:
    if not isinstance(choice, dict) or not isinstance(choice.get("index", 0), int):
        return False
    return all(isinstance(choice.get(part) or {}, dict) for part in ("delta", "message"))


def as_chunk(answer: Chunk) -> Chunk:
    """A whole answer as the one chunk of a stream."""
    choices = []
    for choice in answer["choices"]:
        delta = dict(choice.get("message") or {})
        if isinstance(calls := delta.get("tool_calls"), list):
            delta["tool_calls"] = [
                {"index": n, **each} for n, each in enumerate(calls) if isinstance(each, dict)
            ]
        choices.append(
            {name: value for name, value in choice.items() if name != "message"} | {"delta": delta}
        )
    return answer | {"object": "chat.completion.chunk", "choices": choices}
