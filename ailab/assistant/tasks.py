from celery import shared_task

from ailab.assistant import diagnosis, traces


@shared_task
def expire_traces() -> None:
    traces.expire()


@shared_task
def think(diagnosis_id: str) -> None:
    diagnosis.think(int(diagnosis_id))
