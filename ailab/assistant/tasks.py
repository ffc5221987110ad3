from celery import shared_task

from ailab.assistant import traces
from ailab.assistant.diagnosis import model


@shared_task
def expire_traces() -> None:
    traces.expire()


@shared_task
def think(diagnosis_id: str) -> None:
    model.think(int(diagnosis_id))
