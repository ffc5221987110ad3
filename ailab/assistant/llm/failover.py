import re
import time
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Any

import httpx
from django.conf import settings
from django.utils import timezone

from ailab.assistant.llm.backends import Target
from ailab.assistant.llm.echoes import quotes, without_quotations
from ailab.assistant.llm.wire import PING, Chunk, Failure, post, wait_for
from ailab.core.errors import AppError, Unavailable
from ailab.core.http import cause_of
from ailab.core.text.cleaning import shorten, storable
from ailab.core.text.phrases import Phrase
from ailab.core.text.redaction import MASK, redact
from incidents.intake.history import CLIENTS_FAULT

# For five minutes after a backend times out, it is tried last.
SUSPECT_FOR = 300
NOT_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.InvalidURL, httpx.UnsupportedProtocol)
_FAILURES = (Failure, TimeoutError, httpx.HTTPError, httpx.InvalidURL, UnicodeError)
# llama.cpp and Ollama answer 500 when a model that reads only text is sent an image or a sound.
_READS_ONLY_TEXT = re.compile(
    r"(?is)(?=.*\b(?:image|audio|multimodal|vision))(?=.*(?:support|mmproj|missing data))"
)

# By URL and model.
suspect_until: dict[tuple[str, str], float] = {}
_NO_BACKEND = Phrase("There is no backend. Set AILAB_LLM_URL and AILAB_LLM_MODEL, or add one in the admin.")


class BackendError(AppError):
    status, code = 502, "backend_error"


@dataclass
class Attempt:
    target: Target
    started_at: datetime = field(default_factory=timezone.now)
    latency_ms: float = 0
    # Whether the request reached the backend, and whether its answer began.
    sent: bool = True
    begun: bool = False
    # The backend's HTTP status, if that was an error.
    status: int | None = None
    error: str = ""
    # The model cannot read what was sent. Its server is well, and another model may.
    unsuited: bool = False
    # The error is in the backend's own words, and these are known to hold some of the prompt.
    is_said: bool = False
    quotes_prompt: bool = False

    def __str__(self) -> str:
        return f"HTTP {self.status}: {self.error}" if self.status else self.error

    def told(self, *, with_prompt: bool) -> str:
        """For a record, which may or may not hold the prompt."""
        is_unsafe = (self.quotes_prompt and not with_prompt) if settings.AILAB.trace_text else self.is_said
        return str(replace(self, error=without_quotations(self.error)) if is_unsafe else self)

    @property
    def trace(self) -> dict[str, Any]:
        about = {
            "backend": self.target.name,
            "model": self.target.model,
            "latency_ms": round(self.latency_ms, 1),
        }
        return about | {"status": self.status, "error": self.told(with_prompt=True)}


@dataclass
class Call:
    """`body` is a chat completion's, without its model. `attempts` grows as backends are tried."""

    body: dict[str, Any]
    targets: Sequence[Target]
    # Seconds for a backend that has just timed out, where the caller can do without an answer.
    suspects_timeout: float | None = None
    attempts: list[Attempt] = field(default_factory=list)

    async def answer(self) -> Chunk:
        """The whole answer to a body that asks for no stream."""
        [whole] = [chunk async for chunk in self.chunks()]
        return whole

    def wait(self, goes_on: Callable[[], bool]) -> Chunk:
        """The same for a thread. `goes_on` is asked every second, outside the loop, so it may use the database."""
        return wait_for(self.answer(), goes_on)

    async def chunks(self) -> AsyncGenerator[Chunk, None]:
        """The chunks of a stream, or the one whole answer. Closing this closes the backend's connection."""
        for target in sorted(self.targets, key=is_suspect):
            self.attempts.append(attempt := Attempt(target))
            started, patience = time.perf_counter(), target.timeout
            if self.suspects_timeout and is_suspect(target):
                patience = min(patience, self.suspects_timeout)
            try:
                async with aclosing(post(self.body, target, patience)) as chunks:
                    async for chunk in chunks:
                        if not attempt.begun and chunk is not PING:
                            attempt.begun = True
                            suspect_until.pop((target.url, target.model), None)
                        if attempt.begun:
                            yield chunk
                return
            except _FAILURES as error:
                self._note(attempt, error)
                if isinstance(error, TimeoutError) and not attempt.begun and patience == target.timeout:
                    suspect_until[target.url, target.model] = time.monotonic() + SUSPECT_FOR
                if attempt.begun or (attempt.status in CLIENTS_FAULT and not attempt.unsuited):
                    raise _failed(attempt, attempt.status or 502) from None
            finally:
                attempt.latency_ms = (time.perf_counter() - started) * 1000
        raise self._nobody_answered()

    def _note(self, attempt: Attempt, error: Exception) -> None:
        cause, key = str(error) if isinstance(error, Failure) else cause_of(error), attempt.target.key
        attempt.error = shorten(redact(storable((cause.replace(key, MASK) if key else cause)[:5000])), 490)
        attempt.is_said = isinstance(error, Failure)
        attempt.quotes_prompt = attempt.is_said and quotes(attempt.error, self.body["messages"])
        attempt.sent = not isinstance(error, NOT_SENT)
        if isinstance(error, Failure) and error.answered:
            attempt.status = error.status
            attempt.unsuited = self._has_media() and bool(_READS_ONLY_TEXT.match(attempt.error))

    def _has_media(self) -> bool:
        contents = [message.get("content") for message in self.body["messages"]]
        return any(part.get("type") != "text" for each in contents if isinstance(each, list) for part in each)

    def _nobody_answered(self) -> AppError:
        if not self.attempts:
            return Unavailable(_NO_BACKEND, code="no_backend")
        if all(attempt.unsuited for attempt in self.attempts):
            return _failed(self.attempts[0], 400)
        causes = "; ".join(f"{attempt.target.name}: {attempt}" for attempt in self.attempts)
        return Unavailable(Phrase("No backend answered. {}", causes), code="no_backend")


def _failed(attempt: Attempt, status: int) -> BackendError:
    problem = BackendError(f"The backend {attempt.target.name} failed: {attempt}")
    problem.status = status
    return problem


def is_suspect(target: Target) -> bool:
    return time.monotonic() < suspect_until.get((target.url, target.model), 0)
