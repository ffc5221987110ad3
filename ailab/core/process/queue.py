"""Sends Celery tasks. A task carries only an id and claims its row, so a message may be lost or come twice."""

import logging
from functools import partial

from celery import current_app
from django.db import transaction
from kombu.exceptions import OperationalError

logger = logging.getLogger(__name__)


def enqueue(task: str, *args: str, queue: str) -> None:
    """Send a task once the transaction commits. A dead broker fails nothing: a sweep sends it again."""
    transaction.on_commit(partial(send, task, args, queue))


def send(task: str, args: tuple[str, ...], queue: str) -> None:
    try:
        current_app.send_task(task, args, queue=queue, ignore_result=True)
    except (OperationalError, OSError) as error:
        logger.warning("The broker did not take %s, which waits for the next sweep: %s", task, error)
