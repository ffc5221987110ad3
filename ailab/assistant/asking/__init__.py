"""Questions about the lab, from the Ask page, from `ailab ask` and through `ailab-router/investigate`."""

from ailab.assistant.asking.conversations import LONGEST_QUESTION, answer_the_next, ask, conversation_of
from ailab.assistant.asking.investigate import Investigation

__all__ = ["LONGEST_QUESTION", "Investigation", "answer_the_next", "ask", "conversation_of"]
