from django.db import migrations

from ailab.core.fields import FactsField


class Migration(migrations.Migration):
    dependencies = [("incidents", "0007_pushes_and_certificates")]

    operations = [
        migrations.AddField("check", "detail_facts", FactsField()),
        migrations.AddField("check", "muted_facts", FactsField()),
        migrations.AddField("event", "message_facts", FactsField()),
        migrations.AddField("incident", "message_facts", FactsField()),
    ]
