"""How well a memory fits a question."""
