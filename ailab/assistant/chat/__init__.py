"""A chat turn. `openai` takes the request, `pipeline` builds the prompt, and `replies` returns the answer."""

__all__ = ["context", "facts", "messages", "openai", "pipeline", "prompts", "replies", "upstream"]
