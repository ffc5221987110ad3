"""The model `ailab-router/investigate`: a chat turn that the records and the diagnoses answer."""

import asyncio
import time
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import dataclass
from typing import Self

from django.utils import translation
from django.utils.translation import gettext as _

from ailab.assistant.asking.conversations import have_diagnosed
from ailab.assistant.asking.records import Answer, from_records
from ailab.assistant.asking.transcript import Transcript, as_code, transcript_of
from ailab.assistant.chat import replies
from ailab.assistant.chat.pipeline import BACKGROUND, ChatRequest
from ailab.assistant.llm.wire import PING, Chunk, as_chunk
from ailab.core.models import User
from ailab.core.storage.database import in_thread

# Open WebUI gives a request five minutes.
LONGEST_WAIT = 240
_GLANCE = 0.5


@dataclass(frozen=True)
class Investigation:
    request: ChatRequest
    reader: User
    answer: Answer

    @classmethod
    def of(cls, request: ChatRequest, reader: User) -> Self | None:
        """None for any other question, which is then an ordinary turn."""
        if request.fixed_reply or request.turn.intent == BACKGROUND:
            return None
        with translation.override(request.question.language):
            answer = from_records(request.question.text)
        if answer is None:
            return None
        have_diagnosed(answer.incidents, actor=reader)
        return cls(request, reader, answer)

    async def complete(self) -> Chunk:
        with replies.traced(self.request):
            return replies.own_answer(self.request, "".join([text async for text in self._texts()]))

    async def stream(self) -> AsyncGenerator[Chunk, None]:
        with replies.traced(self.request):
            last = as_chunk(replies.own_answer(self.request, ""))
            async with aclosing(self._texts()) as texts:
                async for text in texts:
                    self.request.turn.reply += text
                    choice = {
                        "index": 0,
                        "delta": {"role": "assistant", "content": text},
                        "finish_reason": None,
                    }
                    yield last | {"choices": [choice], "usage": None} if text else PING
            for chunk in replies.ending(self.request, last):
                yield chunk

    async def _texts(self) -> AsyncGenerator[str, None]:
        """An empty one means that nothing is new."""
        first, *listed = self.answer.lines
        yield "\n\n".join(filter(None, [first, as_code(*listed)]))
        deadline, told = time.monotonic() + LONGEST_WAIT, set[str]()
        while self.answer.incidents:
            now = await in_thread(self._look, time.monotonic() > deadline)
            yield "".join(f"\n\n{each}" for each in now.paragraphs if each not in told)
            told.update(now.paragraphs)
            if now.is_done:
                return
            await asyncio.sleep(_GLANCE)

    def _look(self, is_late: bool) -> Transcript:
        with translation.override(self.request.question.language):
            now = transcript_of(self.answer.incidents, self.reader)
            if is_late and not now.is_done:
                return Transcript([*now.paragraphs, _("It goes on. Ask again in a few minutes.")], True)
        return now
