"""What an owner writes for the assistant: personas, with their guards and items, and runbooks."""
