import ailab._moved  # noqa: F401
