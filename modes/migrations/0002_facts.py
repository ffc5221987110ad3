from django.db import migrations

from ailab.core.fields import FactsField


class Migration(migrations.Migration):
    dependencies = [("modes", "0001_initial")]

    operations = [
        migrations.AddField("transition", "reason_facts", FactsField()),
    ]
