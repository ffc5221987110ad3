from contextlib import suppress
from urllib.parse import urlsplit

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from ailab.assistant.items import LONGEST_SCRIPT, CuratedItem


def validate_url(url: str) -> None:
    """Django's own refuses a host name without a dot, which is most of a homelab."""
    with suppress(ValueError):
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and not parts.username:
            return
    raise ValidationError(_("Must look like %(example)s.") % {"example": "http://localhost:11434/v1"})


class Profile(models.TextChoices):
    FAST = "fast", "fast"
    GENERAL = "general", "general"
    CODING = "coding", "coding"
    REASONING = "reasoning", "reasoning"


class Backend(models.Model):
    name = models.SlugField(_("name"), unique=True)
    url = models.CharField(
        "URL",
        max_length=500,
        validators=[validate_url],
        help_text="http://localhost:11434/v1",
    )
    node = models.CharField(_("node"), max_length=200)
    service = models.CharField(
        _("service"), max_length=200, default="llm", help_text=_("For its incidents, such as ollama.")
    )
    key_variable = models.CharField(_("environment variable with the key"), max_length=100, blank=True)
    model = models.CharField(_("model"), max_length=200)
    context_window = models.PositiveIntegerField(
        _("context window, in tokens"), default=4096, validators=[MinValueValidator(1024)]
    )
    priority = models.PositiveSmallIntegerField(
        _("priority"), default=10, help_text=_("The lowest is tried first.")
    )
    timeout = models.PositiveIntegerField(
        _("timeout, in seconds"), default=240, validators=[MinValueValidator(1), MaxValueValidator(3600)]
    )
    enabled = models.BooleanField(_("enabled"), default=True)

    class Meta:
        ordering = ["priority", "name"]
        verbose_name = _("backend")
        verbose_name_plural = _("backends")

    def __str__(self) -> str:
        return self.name


class ProfileModel(models.Model):
    """Another model of a backend, for one profile."""

    backend = models.ForeignKey(Backend, models.CASCADE, related_name="profile_models")
    profile = models.CharField(_("profile"), max_length=16, choices=Profile)
    model = models.CharField(_("model"), max_length=200)
    context_window = models.PositiveIntegerField(
        _("context window, in tokens"), default=4096, validators=[MinValueValidator(1024)]
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["backend", "profile"], name="one_model_per_profile")]
        verbose_name = _("model for a profile")
        verbose_name_plural = _("models for profiles")

    def __str__(self) -> str:
        return f"{self.profile}: {self.model}"


class Runbook(models.Model):
    slug = models.SlugField("id", max_length=100, unique=True, allow_unicode=True)
    title = models.CharField(_("title"), max_length=200)
    script = models.TextField(_("text, in Markdown"), max_length=LONGEST_SCRIPT)
    keywords = models.TextField(
        _("keywords"), blank=True, help_text=_("One phrase a line. They find it even without the embedder.")
    )
    events = models.TextField(
        _("applies to"), blank=True, help_text=_("One a line, such as: service_down ollama")
    )
    commands = models.TextField(
        _("diagnostic commands"), blank=True, help_text=_("One a line. May use {node} and {service}.")
    )

    class Meta:
        ordering = ["slug"]
        verbose_name = _("runbook")
        verbose_name_plural = _("runbooks")

    def __str__(self) -> str:
        return self.slug

    @property
    def item(self) -> CuratedItem:
        lists = {
            name: tuple(filter(None, map(str.strip, getattr(self, name).splitlines())))
            for name in ("keywords", "events", "commands")
        }
        return CuratedItem(id=self.slug, title=self.title, script=self.script, **lists)


class Turn(models.Model):
    """The trace of one request. A turn that calls tools is several requests with the same `turn`."""

    created_at = models.DateTimeField(_("time"), default=timezone.now, db_index=True)
    user = models.CharField(_("user"), max_length=200)
    persona = models.CharField(_("persona"), max_length=100)
    turn = models.PositiveIntegerField(_("turn"))
    user_message = models.TextField(blank=True)
    reply = models.TextField(blank=True)
    tool_calls = models.JSONField(default=list)
    # The definitions of the tools that the client offered.
    tools = models.JSONField(default=list)
    safety_input_blocked = models.BooleanField(_("input blocked"), default=False)
    safety_output_blocked = models.BooleanField(_("output blocked"), default=False)
    guard_rule = models.CharField(max_length=100, blank=True)
    intent = models.CharField(_("intent"), max_length=100, null=True)  # noqa: DJ001  (Null when the input was blocked.)
    prompt_messages = models.JSONField(null=True)
    activity = models.JSONField(null=True)
    activity_missing = models.BooleanField(default=False)
    persona_fields = models.JSONField(default=dict)
    profile = models.CharField(_("profile"), max_length=16, blank=True)
    backend = models.CharField(_("backend"), max_length=200, blank=True)
    attempts = models.JSONField(default=list)
    recall = models.JSONField(null=True)
    timings = models.JSONField(default=dict)
    error = models.TextField(blank=True)
    masked = models.BooleanField(default=False)
    text_omitted = models.BooleanField(default=False)

    class Meta:
        default_permissions = ()
        verbose_name = _("trace")
        verbose_name_plural = _("traces")

    def __str__(self) -> str:
        return f"{self.persona} {self.turn}"


class Triage(models.Model):
    """The one diagnosis of an incident."""

    incident = models.OneToOneField("incidents.Incident", models.CASCADE, primary_key=True, related_name="+")
    runbook = models.CharField(max_length=200)
    commands = models.JSONField(default=list)
    # Each command that could not be proposed, with why.
    by_hand = models.JSONField(default=list)
    created_at = models.DateTimeField(default=timezone.now)
    finished_at = models.DateTimeField(null=True, db_index=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.runbook
