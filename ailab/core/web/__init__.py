"""How requests reach Django: in turns, on a few threads. Waiting for a reply or a command takes none."""

from ailab.core.web._handler import Continued, Handler, answer_later, can_continue

__all__ = ["Continued", "Handler", "answer_later", "can_continue"]
