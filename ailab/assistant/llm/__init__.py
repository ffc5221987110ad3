"""One call to a model: backends are tried in turn until one has begun to answer. It knows nothing of chat."""

from ailab.assistant.llm.failover import Attempt, BackendError, Call
from ailab.assistant.llm.wire import PING, Chunk, as_chunk, wait_for

__all__ = ["PING", "Attempt", "BackendError", "Call", "Chunk", "as_chunk", "wait_for"]
