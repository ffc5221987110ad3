"""How requests reach Django: in turns, on a few threads. Waiting for a reply or a command takes none."""

from ailab.core.web.handler import Continued, Handler, answer_later, can_continue
from ailab.core.web.turns import LINK

__all__ = ["LINK", "Continued", "Handler", "answer_later", "can_continue"]
