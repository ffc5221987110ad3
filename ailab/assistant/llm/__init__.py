"""One call to a model: backends are tried in turn until one has begun to answer. It knows nothing of chat."""
