"""Ends what a check was reporting once it no longer watches that service, however it was changed."""

from typing import Any

from django.db.models.signals import pre_delete, pre_save
from django.dispatch import receiver
from django.utils import timezone

from incidents.actions import stop_watching
from incidents.models import Check
from incidents.models.states import State


@receiver(pre_delete, sender=Check)
def _deleting(instance: Check, **kwargs: Any) -> None:
    stop_watching(instance)


@receiver(pre_save, sender=Check)
def _saving(instance: Check, **kwargs: Any) -> None:
    watching = Check.objects.filter(pk=instance.pk, enabled=True).values_list("node", "service").first()
    if watching and (not instance.enabled or watching != (instance.node, instance.service)):
        stop_watching(instance)
        # Only a change of state is reported, so it must start afresh.
        instance.state, instance.history = State.UNKNOWN, ""
    if instance.enabled and not watching:
        instance.watched_since = timezone.now()
