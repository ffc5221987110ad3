"""What an owner writes for the assistant: personas, with their guards and items, and runbooks."""

__all__ = ["guards", "items", "personas", "runbooks"]
