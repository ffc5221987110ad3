"""A Qdrant server, which several web processes can share."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from qdrant_client import QdrantClient, models
from qdrant_client.http.exceptions import ApiException

from ailab.core.errors import Unavailable
from memory.index import DENSE, SPARSE, TAGS, Index, Point


@contextmanager
def reaching() -> Iterator[None]:
    try:
        yield
    except ApiException as error:
        cause = str(error).partition("\n")[0]
        raise Unavailable(f"Qdrant fails ({cause}). Check AILAB_QDRANT_URL and AILAB_QDRANT_KEY.") from error


class ServerIndex(Index):
    """Each generation is a collection. `prefix` tells this installation's from another's."""

    def __init__(self, client: QdrantClient, prefix: str) -> None:
        self.client, self.prefix = client, prefix
        self.name = prefix

    def open(self, generation: str) -> bool:
        self.name = f"{self.prefix}_{generation}"
        return self.exists()

    @reaching()
    def create(self, generation: str, dimension: int) -> None:
        for collection in self.client.get_collections().collections:
            if collection.name.startswith(f"{self.prefix}_"):
                self.client.delete_collection(collection.name)
        self.name = f"{self.prefix}_{generation}"
        self.client.create_collection(
            self.name,
            {DENSE: models.VectorParams(size=dimension, distance=models.Distance.DOT)},
            {SPARSE: models.SparseVectorParams()},
        )
        self.client.create_payload_index(self.name, TAGS, models.PayloadSchemaType.KEYWORD)

    @reaching()
    def exists(self) -> bool:
        return self.client.collection_exists(self.name)

    @reaching()
    def change(self, put: Sequence[Point], delete: Sequence[int]) -> None:
        if delete:
            self.client.delete(self.name, models.PointIdsList(points=list(delete)), wait=True)
        points = (
            models.PointStruct(
                id=point.id,
                vector={DENSE: point.vector, SPARSE: sparse(point.keywords)},
                payload={TAGS: list(point.tags)},
            )
            for point in put
        )
        self.client.upload_points(self.name, points, batch_size=256, max_retries=1, wait=True)

    @reaching()
    def candidates(
        self, vector: list[float], keywords: Mapping[int, float], tags: Sequence[str], limit: int
    ) -> set[int]:
        only = models.Filter(
            must=[models.FieldCondition(key=TAGS, match=models.MatchValue(value=tag)) for tag in tags]
        )
        requests = [models.QueryRequest(query=vector, using=DENSE, filter=only, limit=limit)]
        if keywords:
            requests.append(
                models.QueryRequest(query=sparse(keywords), using=SPARSE, filter=only, limit=limit)
            )
        answers = self.client.query_batch_points(self.name, requests)
        return {int(point.id) for answer in answers for point in answer.points}

    @reaching()
    def count(self) -> int:
        return self.client.count(self.name, exact=True).count

    def maintain(self) -> None:
        """The server optimizes by itself."""

    def close(self) -> None:
        self.client.close()


def sparse(keywords: Mapping[int, float]) -> models.SparseVector:
    return models.SparseVector(indices=list(keywords), values=list(keywords.values()))
