import math
import re
from datetime import timedelta
from typing import Any
from urllib.parse import urlsplit

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from incidents.models.episodes import LONGEST_NAME
from incidents.watchdog.states import State

LONGEST_TIMEOUT = 30


def between(least: float, most: float) -> list[Any]:
    return [MinValueValidator(least), MaxValueValidator(most)]


class Check(models.Model):
    class Kind(models.TextChoices):
        HTTP = "http", "HTTP"
        TCP = "tcp", "TCP"
        DISK = "disk", _("Disk space")
        MODEL = "model", _("Model server")
        UNIT = "unit", _("systemd unit")
        CONTAINER = "container", _("Container")

    name = models.CharField(_("name"), max_length=100, unique=True)
    kind = models.CharField(_("kind"), max_length=16, choices=Kind)
    target = models.CharField(
        _("target"),
        max_length=1000,
        help_text=_(
            "A URL, host:port, a folder, or a unit's or container's name. For a model server, its /v1 URL."
        ),
    )
    node = models.CharField(_("node"), max_length=LONGEST_NAME)
    service = models.CharField(_("service"), max_length=LONGEST_NAME)
    enabled = models.BooleanField(_("enabled"), default=True)
    interval = models.PositiveIntegerField(
        _("interval, in seconds"), default=60, validators=between(1, 86400)
    )
    timeout = models.FloatField(_("timeout, in seconds"), default=5, validators=between(0.1, LONGEST_TIMEOUT))
    slow_after = models.FloatField(
        _("slow after, in seconds"), null=True, blank=True, validators=between(0.001, LONGEST_TIMEOUT)
    )
    failures = models.PositiveSmallIntegerField(_("failures that open"), default=3, validators=between(1, 20))
    successes = models.PositiveSmallIntegerField(
        _("successes that close"), default=2, validators=between(1, 20)
    )
    depends_on = models.ForeignKey(
        "self", models.SET_NULL, null=True, blank=True, verbose_name=_("depends on")
    )
    status = models.PositiveSmallIntegerField(
        _("expected status"),
        null=True,
        blank=True,
        validators=between(100, 599),
        help_text=_("Empty means any below 400."),
    )
    contains = models.CharField(_("text in the body"), max_length=500, blank=True)
    model = models.CharField(_("expected model"), max_length=200, blank=True)
    key_variable = models.CharField(_("environment variable with the key"), max_length=100, blank=True)
    verify_tls = models.BooleanField(_("verify the certificate"), default=True)
    follow_redirects = models.BooleanField(_("follow redirects"), default=False)
    full_percent = models.PositiveSmallIntegerField(
        _("disk is degraded from, in %"), default=90, validators=between(1, 100)
    )
    runs_on = models.CharField(_("probed from node"), max_length=100, default="local")

    state = models.CharField(_("state"), max_length=16, default=State.UNKNOWN.value, editable=False)
    # The latest results, one letter each.
    history = models.CharField(max_length=20, blank=True, editable=False)
    detail = models.TextField(_("last result"), blank=True, editable=False)
    # Why failures are not being counted: a maintenance window, or a dependency that is down.
    muted = models.CharField(max_length=200, blank=True, editable=False)
    checked_at = models.DateTimeField(_("checked"), null=True, editable=False)

    class Meta:
        ordering = ["node", "name"]
        verbose_name = _("check")
        verbose_name_plural = _("checks")

    def __str__(self) -> str:
        return self.name

    @property
    def signal(self) -> str:
        return f"check:{self.pk}"

    @property
    def is_stale(self) -> bool:
        allowance = timedelta(seconds=self.interval + 3 * settings.AILAB.tick + 2 * LONGEST_TIMEOUT)
        return self.checked_at is None or timezone.now() - self.checked_at > allowance

    @property
    def current_state(self) -> State:
        """What can be said now. An old result, or a failure that is not counted yet, is never `up`."""
        if self.is_stale or (self.state == State.UP and (self.muted or not self.history.endswith("u"))):
            return State.UNKNOWN
        return State(self.state)

    def clean(self) -> None:
        for name in ("timeout", "slow_after"):
            if isinstance(value := getattr(self, name), float) and math.isnan(value):
                raise ValidationError({name: _("Must be a number.")})
        if not self.has_valid_target():
            examples = {"tcp": "nas.lan:22", "disk": "/srv", "unit": "nginx.service", "container": "photos"}
            example = examples.get(self.kind, "http://localhost:11434/v1")
            raise ValidationError({"target": _("Must look like %(example)s.") % {"example": example}})
        seen, ancestor = {self.pk}, self.depends_on
        while ancestor:
            if ancestor.pk in seen:
                raise ValidationError({"depends_on": _("Checks cannot depend on each other in a circle.")})
            seen.add(ancestor.pk)
            ancestor = ancestor.depends_on

    def has_valid_target(self) -> bool:
        if self.kind == self.Kind.DISK:
            return self.target.startswith("/")
        if self.kind in (self.Kind.UNIT, self.Kind.CONTAINER):
            name = r"\w[\w:.@\\-]{0,254}" if self.kind == self.Kind.UNIT else r"\w[\w.-]{0,254}"
            return bool(re.fullmatch(name, self.target, re.ASCII))
        try:
            if self.kind == self.Kind.TCP:
                parts = urlsplit(f"//{self.target}")
                return bool(parts.hostname and parts.port and not parts.path)
            parts = urlsplit(self.target)
            return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        except ValueError:
            return False


class Tick(models.Model):
    """When the watchdog last finished a round on a node."""

    node = models.CharField(primary_key=True, max_length=100)
    finished_at = models.DateTimeField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.node


class Maintenance(models.Model):
    node = models.CharField(_("node"), max_length=LONGEST_NAME)
    starts_at = models.DateTimeField(_("starts"), default=timezone.now)
    ends_at = models.DateTimeField(_("ends"), db_index=True)
    reason = models.CharField(_("reason"), max_length=500, blank=True)

    class Meta:
        ordering = ["-ends_at"]
        verbose_name = _("maintenance window")
        verbose_name_plural = _("maintenance windows")

    def __str__(self) -> str:
        return self.node

    def clean(self) -> None:
        if self.starts_at and self.ends_at and self.ends_at <= self.starts_at:
            raise ValidationError({"ends_at": _("Must be after the start.")})
