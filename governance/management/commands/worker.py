from typing import Any

from django.conf import settings
from django.core.management.base import CommandParser
from django.db import connection

from ailab.core.config.source import Source
from ailab.core.config.values import unknown_settings
from ailab.core.errors import Invalid
from ailab.core.management.base import AppCommand
from ailab.core.nodes import LOCAL, refuse_double
from ailab.core.process.serving import alone, release_database, require_database
from ailab.core.process.supervisor import Service, become_supervisor
from machine.node.this_node import prepare


class Command(AppCommand):
    help = "Plan, probe and run commands on this machine, as one node."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--node", default=settings.AILAB.node, help="its name (default: %(default)s)")

    def handle(self, *, node: str, **options: Any) -> None:
        for problem in unknown_settings():
            self.say(f"Warning: {problem}")
        name = Source({"AILAB_NODE": node}).name("NODE", LOCAL)
        if name != LOCAL and bool(settings.AILAB.database_url) != bool(settings.AILAB.redis_url):
            raise Invalid("A node on another machine needs both AILAB_DATABASE_URL and AILAB_REDIS_URL.")
        if not settings.AILAB.database_url and not connection.introspection.table_names():
            raise Invalid(
                f"There is no database in {settings.AILAB.home}. On another machine, set AILAB_DATABASE_URL and "
                "AILAB_REDIS_URL to the main machine's. On the main one, start `ailab web` first."
            )
        with alone(f"worker --node {name}") as lock:
            require_database()
            refuse_double(name)
            self.say(f"Node       {name}\n{prepare()}\n\nPress Ctrl+C to stop.")
            release_database()
            services = [Service(["worker"]), Service(["chores"])]
            become_supervisor(services, lock=lock, environment={"AILAB_NODE": name})
