"""The deterministic half of a turn: everything up to the prompt that a model would receive."""

import json
import re
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass, field, replace
from typing import Any

from ailab.assistant.chat import messages as chat
from ailab.assistant.chat.context import Question, TurnContext, build_context, choose_profile
from ailab.assistant.chat.messages import Message
from ailab.assistant.chat.prompts import build_system_context
from ailab.assistant.content.personas import AUTO, DEFAULT, Persona, in_language, personas
from ailab.assistant.llm.backends import Target, targets
from ailab.assistant.models import Profile, Turn
from ailab.core.errors import Invalid, NotFound
from ailab.core.text.cleaning import digest
from ailab.core.text.markers import remove_markers, remove_tags
from incidents.models import RoutingRecord
from modes.queries import read_mode

PREFIX = "ailab-router/"
SMALLEST_WINDOW = 4096
BACKGROUND = "background"
_INVESTIGATE = "investigate"
# How Open WebUI's prompts for titles, tags, follow-ups and search queries begin.
BACKGROUND_PROMPT = re.compile(
    r"\s*### Task:\s+(?:Generate|Suggest|Analyze the chat history|You are an autocompletion)"
)
REMEMBERED_TURNS = 500


def model_names() -> list[str]:
    return [PREFIX + name for name in dict.fromkeys([AUTO, *Profile.values, *personas(), _INVESTIGATE])]


@dataclass
class ChatRequest:
    """One request on its way through the pipeline. `turn` is its trace, filled in at each stage."""

    body: dict[str, Any]
    persona: Persona
    question: Question
    turn: Turn
    context: TurnContext | None = None
    prompt: list[Message] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    calls: list[RoutingRecord] = field(default_factory=list)
    last_target: Target | None = None
    prompt_tokens: int = 0
    # Set when no model is to be asked.
    fixed_reply: str = ""
    offline_reply: str = ""
    lap_started: float = field(default_factory=time.perf_counter)

    def lap(self, stage: str) -> None:
        now = time.perf_counter()
        self.turn.timings[stage] = round(self.turn.timings.get(stage, 0) + (now - self.lap_started) * 1000, 2)
        self.lap_started = now

    @property
    def investigates(self) -> bool:
        """A persona of the same name comes first."""
        return self.body["model"].removeprefix(PREFIX) == _INVESTIGATE and self.persona.name != _INVESTIGATE

    @property
    def fallback(self) -> str:
        return in_language(self.persona.replies.fallback, self.question.language)


class ContextCache:
    """The latest turns' contexts, so that each stays the same through its turn's tool calls."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.kept: OrderedDict[str, TurnContext] = OrderedDict()

    def keep(self, key: str, context: TurnContext) -> None:
        with self.lock:
            self.kept[key] = context
            self.kept.move_to_end(key)
            if len(self.kept) > REMEMBERED_TURNS:
                self.kept.popitem(last=False)


recent_contexts = ContextCache()


def prepare(body: Any, *, user: str, background: bool = False) -> ChatRequest:
    if not isinstance(body, dict):
        raise Invalid("body: must be a JSON object.")
    if not isinstance(body.get("stream") or False, bool):
        raise Invalid("stream: must be true or false.")
    persona, profile = read_model(body.get("model"))
    messages = chat.validate(body.get("messages"))
    number = sum(message["role"] == "user" for message in messages)
    has_tools = bool(body.get("tools") or body.get("functions"))
    question = Question(chat.text_of(messages[chat.newest_user(messages)]), number, has_tools)
    turn = Turn(
        user=user, persona=persona.name, turn=number, user_message=question.text, persona_fields=persona.trace
    )
    turn.tools = body.get("tools") or body.get("functions") or []
    request = ChatRequest(body, persona, question, turn)

    turn.guard_rule = persona.input_guard.check(question.text)
    if turn.guard_rule:
        turn.safety_input_blocked = True
        # None is called, but the trace must mask their keys.
        request.targets = targets(Profile.GENERAL)
        request.fixed_reply = in_language(persona.replies.redirect, question.language)
        request.lap("input_guard")
        return request
    history = screen(persona, [message for message in messages if message["role"] not in chat.SYSTEM_ROLES])
    request.lap("input_guard")

    background = background or bool(BACKGROUND_PROMPT.match(question.text))
    if profile == AUTO:
        profile = Profile.FAST if background else choose_profile(question.text, has_tools=has_tools)
    request.targets = targets(profile)
    context = TurnContext(BACKGROUND, profile) if background else context_for(request, history, profile)
    request.context, turn.intent, turn.profile = context, context.intent, profile
    request.lap("context")

    if context.text:
        newest = chat.newest_user(history)
        history[newest] = chat.prepend(history[newest], context.text)
    ours = "" if background else build_system_context(context.mode or read_mode().mode, persona)
    theirs = [chat.text_of(message) for message in messages if message["role"] in chat.SYSTEM_ROLES]
    system = "\n\n".join(filter(None, [ours, *map(remove_markers, theirs)]))
    request.prompt = [{"role": "system", "content": system}, *history] if system else history
    request.offline_reply = context.offline_reply if history[-1]["role"] == "user" else ""
    return request


def read_model(model: Any) -> tuple[Persona, str]:
    name = model.removeprefix(PREFIX) if isinstance(model, str) else None
    if name in (AUTO, *Profile.values):
        return personas()[DEFAULT], name
    if name in personas():
        return personas()[name], AUTO
    if name == _INVESTIGATE:
        return personas()[DEFAULT], AUTO
    problem = f"model: must be one of {', '.join(model_names())}."
    raise NotFound(problem, code="model_not_found") if name else Invalid(problem)


def screen(persona: Persona, history: list[Message]) -> list[Message]:
    """Only what users wrote is rewritten. A coding agent would save a changed tool result into a file."""
    tags = persona.tags.model_dump().values()
    return [
        chat.rewrite(message, lambda text: remove_tags(remove_markers(text), tags))
        if message["role"] == "user"
        else message
        for message in chat.without_blocked(history, persona.input_guard.check)
    ]


def context_for(request: ChatRequest, history: list[Message], profile: str) -> TurnContext:
    turn, opening = request.turn, history[: chat.newest_user(history) + 1]
    key = digest(
        json.dumps([turn.user, turn.persona, profile, [chat.text_of(message) for message in opening]])
    )
    if len(history) > len(opening) and (kept := recent_contexts.kept.get(key)):
        return replace(kept, mode=None)  # The system message follows the mode as it is now.
    window = min((target.window for target in request.targets), default=SMALLEST_WINDOW)
    context = build_context(request.persona, request.question, profile, window)
    recent_contexts.keep(key, context)
    return context
