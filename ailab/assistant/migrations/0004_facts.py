from django.db import migrations

from ailab.core.fields import FactsField, PhrasedJSONField


class Migration(migrations.Migration):
    dependencies = [("assistant", "0003_diagnoses")]

    operations = [
        migrations.AddField("diagnosis", "remark_facts", FactsField()),
        migrations.AddField("step", "refusal_facts", FactsField()),
        migrations.AddField("turn", "error_facts", FactsField()),
        migrations.AlterField("diagnosis", "quotes", PhrasedJSONField(default=list)),
        migrations.AlterField("triage", "by_hand", PhrasedJSONField(default=list)),
        migrations.AlterField("turn", "recall", PhrasedJSONField(null=True)),
    ]
