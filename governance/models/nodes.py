import uuid

from django.db import models
from django.utils import timezone

from ailab.core.fields import PhrasedJSONField


class PlanRequest(models.Model):
    """A question to another node, and its answer. It lives for a few seconds."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    node = models.CharField(max_length=100)
    line = models.TextField()
    dry_run = models.BooleanField()
    timeout = models.PositiveIntegerField()
    created_at = models.DateTimeField(default=timezone.now)
    verdict = models.TextField(blank=True)
    error = models.TextField(blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"plan on {self.node}"


class Question(models.Model):
    """To a joined node: plan this, probe these, or tell the helper that. It lives for a few seconds."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    node = models.CharField(max_length=100)
    kind = models.CharField(max_length=16)
    body = models.JSONField()
    answer = PhrasedJSONField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    # After this nobody waits for it, so it is not handed out.
    expires_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"{self.kind} on {self.node}"


class Invitation(models.Model):
    """Of the join code's secret, only a digest is kept."""

    digest = models.CharField(primary_key=True, max_length=64)
    name = models.CharField(max_length=100)
    invited_by = models.CharField(max_length=200)
    expires_at = models.DateTimeField()
    is_used = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return f"invitation of {self.name}"
