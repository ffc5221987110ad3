"""Qdrant Edge, in this process."""

import logging
import secrets
import shutil
import subprocess
import sys
import threading
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path

import qdrant_edge as edge

from ailab.core.errors import Unavailable
from ailab.core.storage import files
from memory.index import DENSE, SPARSE, TAGS, Index, Point

logger = logging.getLogger(__name__)

# Scanning this many points takes about as long as a search of the graph that would replace the scan.
OPTIMIZE_AFTER = 10_000


@dataclass
class Optimization:
    """A helper process that optimizes a copy, because `optimize()` holds the GIL for minutes."""

    path: Path
    process: "subprocess.Popen[bytes]"
    missed: list[edge.UpdateOperation] = field(default_factory=list)
    missed_points: int = 0

    def abandon(self) -> None:
        with self.process:
            self.process.kill()
        shutil.rmtree(self.path, ignore_errors=True)


class EdgeIndex(Index):
    """The file `current` names the generation, its shard's folder and how many points are optimized."""

    def __init__(self, folder: Path, optimize_after: int = OPTIMIZE_AFTER) -> None:
        self.folder, self.optimize_after = folder, optimize_after
        self.lock = threading.RLock()
        self.ownership = ExitStack()
        self.loaded: edge.EdgeShard | None = None
        self.generation, self.path, self.unoptimized = "", folder, 0
        self.optimization: Optimization | None = None
        try:
            self.ownership.enter_context(files.locked(folder.with_suffix(".lock"), wait=False))
        except BlockingIOError:
            raise Unavailable(
                "Another process holds the embedded index, which admits one. "
                "Several web processes need a Qdrant server: set AILAB_QDRANT_URL."
            ) from None

    @property
    def shard(self) -> edge.EdgeShard:
        if self.loaded is None:
            raise Unavailable("The index is being rebuilt.")
        return self.loaded

    def open(self, generation: str) -> bool:
        try:
            stored, name, optimized = (self.folder / "current").read_text().split()
            if stored != generation:
                return False
            self.release()
            shard = edge.EdgeShard.load(str(self.folder / name))
            self.adopt(generation, self.folder / name, shard, int(optimized))
        except FileNotFoundError:
            return False
        except (KeyboardInterrupt, SystemExit):
            raise
        except BaseException as error:  # noqa: BLE001  (Edge raises bare exceptions, and Rust panics.)
            logger.warning("The index cannot be opened, and is rebuilt: %s", error)
            return False
        return True

    def create(self, generation: str, dimension: int) -> None:
        self.release()
        path = self.folder / secrets.token_hex(6)
        path.mkdir(parents=True)
        dense = edge.EdgeVectorParams(
            dimension, edge.Distance.Dot, datatype=edge.VectorStorageDatatype.Float16
        )
        config = edge.EdgeConfig({DENSE: dense}, {SPARSE: edge.EdgeSparseVectorParams()})
        shard = edge.EdgeShard.create(str(path), config)
        shard.update(edge.UpdateOperation.create_field_index(TAGS, edge.PayloadSchemaType.Keyword))
        shard.flush()
        self.adopt(generation, path, shard, 0)

    def adopt(self, generation: str, path: Path, shard: edge.EdgeShard, optimized: int) -> None:
        files.replace(self.folder / "current", [f"{generation} {path.name} {optimized}".encode()])
        with self.lock:
            self.release()
            self.generation, self.path, self.loaded = generation, path, shard
        self.unoptimized = self.count() - optimized
        for other in self.folder.iterdir():
            if other.is_dir() and other != path:
                shutil.rmtree(other, ignore_errors=True)

    def exists(self) -> bool:
        return self.loaded is not None and self.path.is_dir()

    def change(self, put: Sequence[Point], delete: Sequence[int]) -> None:
        points = [
            edge.Point(
                point.id, {DENSE: point.vector, SPARSE: sparse(point.keywords)}, {TAGS: list(point.tags)}
            )
            for point in put
        ]
        operations = [
            edge.UpdateOperation.delete_points(list(delete)),
            edge.UpdateOperation.upsert_points(points),
        ]
        with self.lock:
            for operation in operations:
                self.shard.update(operation)
            self.shard.flush()
        self.unoptimized += len(put)
        if running := self.optimization:
            running.missed += operations
            running.missed_points += len(put)
            if running.missed_points > self.optimize_after:
                self.optimization = None
                running.abandon()

    def candidates(
        self, vector: list[float], keywords: Mapping[int, float], tags: Sequence[str], limit: int
    ) -> set[int]:
        only = edge.Filter(must=[edge.FieldCondition(TAGS, edge.MatchValue(tag)) for tag in tags])
        queries = [edge.Query.Nearest(vector, DENSE)]
        if keywords:
            queries.append(edge.Query.Nearest(sparse(keywords), SPARSE))
        with self.lock:
            found = [
                self.shard.query(edge.QueryRequest(limit, query=query, filter=only)) for query in queries
            ]
        return {int(point.id) for points in found for point in points}

    def count(self) -> int:
        with self.lock:
            return self.shard.count(edge.CountRequest())

    def maintain(self) -> None:
        if (running := self.optimization) is None:
            if self.unoptimized >= self.optimize_after:
                self.start_optimizing()
        elif (code := running.process.poll()) == 0:
            self.optimization = None
            with running.process:
                shard = edge.EdgeShard.load(str(running.path))
            optimized = shard.count(edge.CountRequest())
            for operation in running.missed:
                shard.update(operation)
            shard.flush()
            self.adopt(self.generation, running.path, shard, optimized)
        elif code is not None:
            logger.warning("Optimizing the index ended with code %s. Searches stay right, but slower.", code)
            self.optimization, self.unoptimized = None, 0
            running.abandon()

    def start_optimizing(self) -> None:
        # Only this thread writes, and every write is flushed, so the copy is consistent.
        copy = Path(shutil.copytree(self.path, self.folder / secrets.token_hex(6)))
        command = [sys.executable, "-P", "-m", "memory.index.optimize", str(copy)]
        self.optimization = Optimization(copy, subprocess.Popen(command, stdin=subprocess.PIPE))

    def release(self) -> None:
        if self.optimization:
            self.optimization.abandon()
        with self.lock:
            self.optimization = self.loaded = None  # Dropping the shard closes it.

    def close(self) -> None:
        self.release()
        self.ownership.close()


def sparse(keywords: Mapping[int, float]) -> edge.SparseVector:
    return edge.SparseVector(list(keywords), list(keywords.values()))
