from django.conf import settings
from django.db import models
from django.utils import timezone


class StandingApproval(models.Model):
    class Scope(models.TextChoices):
        PLAN = "plan"
        READS = "reads"

    scope = models.CharField(max_length=8, choices=Scope, default=Scope.PLAN)
    proposer = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    # These three are empty for reads.
    plan_hash = models.CharField(max_length=64)
    command = models.TextField()
    node = models.CharField(max_length=100)
    nodes = models.JSONField(default=list)
    incident = models.ForeignKey("incidents.Incident", models.CASCADE, null=True, related_name="+")
    granted_by = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, related_name="+")
    created_at = models.DateTimeField(default=timezone.now)
    expires_at = models.DateTimeField(db_index=True)
    revoked_at = models.DateTimeField(null=True)
    uses = models.PositiveIntegerField(default=0)

    class Meta:
        ordering = ["expires_at"]
        default_permissions = ()

    def __str__(self) -> str:
        return f"standing approval {self.pk}"
