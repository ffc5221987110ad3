import json
from typing import Any

from django.db import migrations


def describe_what_waits(apps: Any, schema_editor: Any) -> None:
    """Version 1 kept these two facts only in a sentence, and in the audit trail."""
    Proposal, AuditEntry = apps.get_model("governance", "Proposal"), apps.get_model("core", "AuditEntry")
    waiting = Proposal.objects.filter(status__in=["pending", "approved"])
    for proposal in waiting.filter(revision__assessment__contains="overwrites an existing file"):
        revision = proposal.revision
        writes = sorted(
            {path for stage in json.loads(revision.plan_json)["stages"] for path in stage["writes"]}
        )
        # Of several files, the sentence does not say which were there. Such a plan must be proposed again.
        revision.effects_json = {"writes": writes, "overwrites": writes if len(writes) == 1 else []}
        revision.save()
    for entry in AuditEntry.objects.filter(event_type="command_approved", proposal__in=waiting.values("pk")):
        waiting.filter(pk=entry.proposal).update(
            standing_id=json.loads(entry.body)["payload"].get("standing")
        )
    StandingApproval = apps.get_model("governance", "StandingApproval")
    for node in set(StandingApproval.objects.values_list("node", flat=True)):
        StandingApproval.objects.filter(node=node).update(nodes=[node])


class Migration(migrations.Migration):
    dependencies = [("core", "0001_initial"), ("governance", "0002_effects_and_reads")]

    operations = [migrations.RunPython(describe_what_waits, migrations.RunPython.noop)]
