from celery import shared_task

from incidents import actions
from incidents.watchdog import tick as watchdog


@shared_task
def tick(node: str = "local") -> None:
    if watchdog.tick(node) and node == "local":
        watchdog.ping_heartbeat()


@shared_task
def close_quiet() -> None:
    actions.close_quiet()
