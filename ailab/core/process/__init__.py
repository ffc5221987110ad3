"""How AI-LAB runs: the supervisor, the task queue, background steps and logs."""
