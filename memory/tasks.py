from celery import shared_task

from memory import actions


@shared_task
def expire() -> None:
    actions.expire()
