from typing import ClassVar

from ailab.core.management.commands import up


class Command(up.Command):
    help = "Migrate, then run only the web server."
    others: ClassVar[list[list[str]]] = []
