from celery import shared_task

from ailab.assistant import traces


@shared_task
def expire_traces() -> None:
    traces.expire()
