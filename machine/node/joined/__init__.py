"""A joined node: `ailab node join` and `ailab node run`. It only dials out, and never loads Django or Celery."""
