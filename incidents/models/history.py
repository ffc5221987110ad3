from django.db import models

from incidents.models.episodes import LONGEST_NAME


class Record(models.Model):
    timestamp = models.DateTimeField(db_index=True)
    task_type = models.CharField(max_length=LONGEST_NAME, blank=True)
    model = models.CharField(max_length=LONGEST_NAME, blank=True)
    context_size = models.BigIntegerField(null=True)

    class Meta:
        abstract = True
        default_permissions = ()


class RoutingRecord(Record):
    """One call to a model server."""

    node = models.CharField(max_length=LONGEST_NAME, blank=True)
    host = models.CharField(max_length=LONGEST_NAME, blank=True)
    service = models.CharField(max_length=LONGEST_NAME, blank=True)
    latency_ms = models.FloatField(null=True)
    success = models.BooleanField()
    stream = models.BooleanField(default=False)
    failover = models.BooleanField(default=False)
    # The HTTP status of a failure, if the server sent one.
    status = models.PositiveSmallIntegerField(null=True)
    error = models.TextField(blank=True)
    tokens_estimated = models.BigIntegerField(null=True)

    def __str__(self) -> str:
        return f"{self.model} on {self.node}"


class CognitiveRecord(Record):
    """How full one prompt was."""

    budget_used = models.FloatField()
    shaping_latency_ms = models.FloatField(null=True)
    files_used = models.BigIntegerField(null=True)
    files_used_names = models.JSONField(default=list)
    digest_size = models.BigIntegerField(null=True)
    working_memory_used = models.BooleanField(default=False)

    def __str__(self) -> str:
        return f"{self.model} at {self.budget_used:.0%}"
