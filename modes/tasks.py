from celery import shared_task

from modes import actions


@shared_task
def record_expiry() -> None:
    actions.record_expiry()
