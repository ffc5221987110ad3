"""The three files in the state folder that follow the database, for tools that read files."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.conf import settings

from ailab.core.storage.files import locked


@contextmanager
def writing() -> Iterator[None]:
    """Keeps the web process and `ailab audit` from writing the mirrors at the same time."""
    settings.AILAB.mirrors.mkdir(mode=0o700, exist_ok=True)
    with locked(settings.AILAB.home / "mirrors.lock"):
        yield
