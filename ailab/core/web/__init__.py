"""How requests reach Django: in turns, on a few threads, none of which ever waits for a model or a command."""

from ailab.core.web._handler import Continued, Handler, answer_later, can_continue

__all__ = ["Continued", "Handler", "answer_later", "can_continue"]
