from django.db import migrations

from ailab.core.fields import FactsField, PhrasedJSONField


class Migration(migrations.Migration):
    dependencies = [("governance", "0007_rotated_mirrors")]

    operations = [
        migrations.AddField("proposal", "decision_reason_facts", FactsField()),
        migrations.AddField("proposal", "reason_facts", FactsField()),
        migrations.AddField("revision", "assessment_facts", FactsField()),
        migrations.AlterField("question", "answer", PhrasedJSONField(null=True)),
        migrations.AlterField("repairrun", "checks", PhrasedJSONField(default=list)),
    ]
