"""Loads the engine in the background, so that nothing else ever waits for the model."""

import importlib
import logging
import threading
import time
from typing import TYPE_CHECKING

from django.conf import settings

from ailab.core.errors import Unavailable
from ailab.core.process.installing import is_memory_being_installed
from ailab.core.text.phrases import Phrase
from memory.models import Gist, IndexState

if TYPE_CHECKING:
    from memory.indexing.engine import Engine
    from memory.scoring.embedders import Embedder

logger = logging.getLogger(__name__)

LOADING = Phrase("The embedding model is still loading. The first start downloads it.")
OFF = Phrase("Search by meaning is off, because AILAB_EMBEDDER is none.")
_INSTALLING = "Search by meaning is still being installed."
RETRY_AFTER = 20
# An endpoint's model can be swapped at any time. It is asked only while in use, so that it can unload.
RECHECK_MODEL_AFTER = 60


class Runtime:
    """`problem` says why memory is limited, and is empty when it is not."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.embedder: Embedder | None = None
        self.engine: Engine | None = None
        self.problem: str = LOADING
        self.leading = self.searched = False
        self.retry_at = self.checked_at = 0.0

    def ready(self) -> "Engine":
        if self.problem or self.engine is None:
            raise Unavailable(self.problem)
        self.searched = True
        return self.engine

    def load(self) -> "Engine":
        if settings.AILAB.embedder.model.lower() == "none":
            raise Unavailable(OFF)
        if self.engine:
            return self.engine
        if is_memory_being_installed():
            raise Unavailable(_INSTALLING)
        importlib.invalidate_caches()
        try:
            from memory.indexing.engine import Engine, open_index
            from memory.scoring.embedders import load_embedder

            self.embedder = self.embedder or load_embedder(settings.AILAB.embedder)
            self.engine = Engine(self.embedder, open_index())
        except ImportError as error:
            raise Unavailable(
                f"{error.name} is not installed. Install AI-LAB with its `memory` extra, or where PyTorch has no "
                "build, set AILAB_EMBEDDER_URL to an embeddings endpoint."
            ) from error
        return self.engine

    def step(self, *, leading: bool = True) -> bool:
        """Load or check what is due, index one batch if `leading`, and say whether more is waiting."""
        with self.lock:
            if time.monotonic() < self.retry_at:
                return False
            try:
                more = self.lead() if leading else self.follow()
                problem = ""
            except Unavailable as error:
                more, problem = False, str(error)
                self.retry_at = time.monotonic() + (RETRY_AFTER if self.embedder is None else 2)
            if problem != self.problem:
                if problem not in ("", OFF, _INSTALLING):
                    logger.warning("Memory is limited. %s", problem)
                if leading:
                    IndexState.objects.update_or_create(pk=1, defaults={"problem": problem})
            self.problem, self.leading = problem, leading
            return more

    def lead(self) -> bool:
        engine, now = self.load(), time.monotonic()
        from memory.indexing import indexer

        state = IndexState.objects.values_list("generation", "refill_from").first() or ("", 0)
        busy = bool(state[1]) or Gist.objects.filter(pending_since__isnull=False).exists()
        in_doubt = bool(self.problem) or not self.leading or state[0] != engine.generation
        recheck = (busy or self.searched) and now - self.checked_at > RECHECK_MODEL_AFTER
        if in_doubt or recheck or not engine.index.exists():
            engine.lead()
            self.checked_at, self.searched = now, False
            return True
        if busy:
            indexer.work(engine, refill_from=state[1])
        else:
            engine.index.maintain()
        return busy

    def follow(self) -> bool:
        if not settings.AILAB.qdrant_url:
            raise Unavailable(
                "Another web process holds the embedded index, which admits one. "
                "Several web processes need a Qdrant server: set AILAB_QDRANT_URL."
            )
        engine = self.load()
        if self.problem or not IndexState.objects.filter(generation=engine.generation).exists():
            engine.follow()
        return False

    def catch_up(self) -> None:
        """Index everything now, in this thread."""
        self.retry_at = 0
        while self.step():
            pass
        self.ready()

    def close(self) -> None:
        with self.lock:
            if self.engine:
                self.engine.index.close()
            self.engine, self.problem, self.retry_at = None, LOADING, 0


runtime = Runtime()
