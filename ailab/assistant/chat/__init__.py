"""A chat turn. `openai` takes the request, `pipeline` builds the prompt, and `replies` returns the answer."""
