from django.db import migrations

from ailab.core.fields import PhrasedJSONField


class Migration(migrations.Migration):
    dependencies = [("core", "0002_joined_nodes")]

    operations = [
        migrations.AlterField("node", "policy", PhrasedJSONField(default=dict)),
    ]
