from typing import Self

from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models
from django.db.models import Case, F, Q, When
from django.utils.translation import gettext_lazy as _

from memory.recall.decision import Profile
from memory.values import Collection


class Gist(models.Model):
    """What all the copies of one memory share. This, and not each copy, is embedded and indexed.

    Writers only set `pending_since`. The indexer derives every field after it.
    """

    digest = models.CharField(max_length=64, unique=True)
    collection = models.CharField(max_length=100)
    pending_since = models.DateTimeField(null=True)

    shown = models.ForeignKey("Memory", models.SET_NULL, null=True, related_name="+")
    count = models.PositiveIntegerField(default=0)
    first_seen = models.DateTimeField(null=True)
    last_seen = models.DateTimeField(null=True)
    # Of the embedder and the wording, so that nothing is embedded twice.
    embedded = models.CharField(max_length=64, blank=True)
    # One row of half-precision floats for each passage.
    vectors = models.BinaryField(default=b"")
    # Pairs of 32-bit numbers: a term's id, and how often it occurs.
    terms = models.BinaryField(default=b"")
    # For a fault, a JSON list of the clues that its last passages are. Empty for any other memory.
    clues = models.TextField(blank=True)
    points = models.PositiveSmallIntegerField(default=0)

    class Meta:
        default_permissions = ()
        indexes = [
            models.Index(
                fields=["pending_since"], condition=Q(pending_since__isnull=False), name="memory_pending"
            )
        ]

    def __str__(self) -> str:
        return self.digest


class MemoryQuerySet(models.QuerySet["Memory"]):
    def kept(self) -> Self:
        return self.filter(forgotten_at=None)

    def best_first(self) -> Self:
        says_more = Case(When(cue="", then=1), default=0)
        return self.order_by(F("noted_at").desc(nulls_last=True), says_more, "-timestamp", "-id")


class Memory(models.Model):
    """A forgotten memory keeps its row, without content, so that its key cannot be written again."""

    collection = models.CharField(_("collection"), max_length=100)
    writer = models.CharField(_("writer"), max_length=200)
    key = models.CharField(_("key"), max_length=255)
    text = models.TextField(_("text"))
    payload = models.JSONField(default=dict)
    timestamp = models.DateTimeField(_("time"))
    recallable = models.BooleanField(_("may be recalled"), default=True)
    cue = models.TextField(blank=True)
    # Null unless it is about a fault. Only those who may read output may see `evidence`.
    clues = models.JSONField(null=True)
    evidence = models.JSONField(default=list)
    noted_at = models.DateTimeField(null=True)
    gist = models.ForeignKey(Gist, models.PROTECT, null=True, related_name="copies")
    forgotten_at = models.DateTimeField(null=True)

    objects = MemoryQuerySet.as_manager()

    class Meta:
        default_permissions = ()
        constraints = [
            models.UniqueConstraint(fields=["collection", "writer", "key"], name="one_memory_per_key")
        ]
        indexes = [models.Index(fields=["collection", "timestamp"])]
        verbose_name = _("memory")
        verbose_name_plural = _("memories")

    def __str__(self) -> str:
        return self.key


class Feedback(models.Model):
    """A person's word on whether a memory answered a question."""

    memory = models.ForeignKey(Memory, models.CASCADE, related_name="feedback")
    # A digest of the question, or the incident that it stands for.
    subject = models.CharField(max_length=64)
    # A line for each part. An incident's are from its evidence.
    query = models.TextField()
    helpful = models.BooleanField()
    given_by = models.CharField(max_length=200)
    given_at = models.DateTimeField()

    class Meta:
        default_permissions = ()
        constraints = [models.UniqueConstraint(fields=["memory", "subject"], name="one_feedback_per_subject")]

    def __str__(self) -> str:
        return self.subject


class Term(models.Model):
    """How many gists hold a keyword."""

    id = models.BigIntegerField(primary_key=True)
    count = models.BigIntegerField()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return str(self.id)


class IndexState(models.Model):
    """The one row that says which embedder the stored vectors came from, and which index holds them."""

    embedder = models.TextField(blank=True)
    # Changes with the embedder's answers, whatever its name.
    space = models.CharField(max_length=32, blank=True)
    # Changes whenever the index has to start again from nothing.
    generation = models.CharField(max_length=32, blank=True)
    # Gists up to this id are not in that index yet. Any that is written meanwhile is pending anyway.
    refill_from = models.BigIntegerField(default=0)
    probe = models.BinaryField(default=b"")
    samples = models.BinaryField(default=b"")
    samples_digest = models.CharField(max_length=64, blank=True)
    problem = models.TextField(blank=True)

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.embedder

    @classmethod
    def load(cls) -> Self:
        return cls.objects.get_or_create(pk=1)[0]


class RecallProfile(models.Model):
    name = models.SlugField(_("name"), unique=True)
    max_memories = models.PositiveSmallIntegerField(
        _("memories"), validators=[MinValueValidator(1), MaxValueValidator(20)]
    )
    max_chars = models.PositiveIntegerField(
        _("characters"), validators=[MinValueValidator(250), MaxValueValidator(50_000)]
    )
    min_score = models.FloatField(
        _("lowest score"),
        validators=[MinValueValidator(0), MaxValueValidator(1)],
        help_text=_("0.5 is a match that an off-topic question almost never reaches, with any embedder."),
    )
    incidents = models.BooleanField("incidents", default=True)
    routing_history = models.BooleanField("routing_history", default=False)
    cognitive_history = models.BooleanField("cognitive_history", default=False)

    class Meta:
        ordering = ["name"]
        default_permissions = ["view", "change"]
        verbose_name = _("recall profile")
        verbose_name_plural = _("recall profiles")

    def __str__(self) -> str:
        return self.name

    @property
    def value(self) -> Profile:
        sources = tuple(collection for collection in Collection if getattr(self, collection))
        return Profile(self.name, self.max_memories, self.max_chars, self.min_score, sources)
