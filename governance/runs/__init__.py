"""An approved proposal's run, from its claim to its result."""
