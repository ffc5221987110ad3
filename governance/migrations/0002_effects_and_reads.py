import django.db.models.deletion
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("governance", "0001_initial"),
        ("incidents", "0001_initial"),
    ]

    operations = [
        migrations.AddField(
            model_name="proposal",
            name="standing",
            field=models.ForeignKey(
                db_constraint=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                related_name="proposals",
                to="governance.standingapproval",
            ),
        ),
        migrations.AddField(
            model_name="revision",
            name="effects_json",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="revision",
            name="problems",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="revision",
            name="suggestion",
            field=models.TextField(blank=True),
        ),
        migrations.AddField(
            model_name="standingapproval",
            name="incident",
            field=models.ForeignKey(
                null=True,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="incidents.incident",
            ),
        ),
        migrations.AddField(
            model_name="standingapproval",
            name="nodes",
            field=models.JSONField(default=list),
        ),
        migrations.AddField(
            model_name="standingapproval",
            name="scope",
            field=models.CharField(
                choices=[("plan", "Plan"), ("reads", "Reads")], default="plan", max_length=8
            ),
        ),
    ]
