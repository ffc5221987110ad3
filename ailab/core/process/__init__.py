"""How AI-LAB runs: the supervisor, the task queue, background steps and logs."""

__all__ = ["background", "broker", "logs", "queue", "scratch", "serving", "supervisor"]
