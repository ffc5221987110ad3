from dataclasses import asdict
from typing import Any

from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from ailab.core.permissions import Permission
from ailab.core.rest.auth import caller
from ailab.core.rest.params import params
from ailab.core.rest.schema import reads, writes
from memory import queries
from memory import serializers as shapes
from memory.actions import FACETS, remember
from memory.recall.quality import assess_query, average, queries_for, suggest_threshold
from memory.search.feedback import give_feedback
from memory.values import Collection, Found, Item


def results(query: str, found: Found) -> dict[str, Any]:
    return {"query": query, "results": found.hits, "count": len(found.hits), "limited": found.limited}


def quality(query: str, collection: str, limit: int) -> dict[str, Any]:
    found = queries.search(query, [collection], limit)
    return results(query, found) | asdict(assess_query(found.hits))


class MemoryView(APIView):
    needs = [Permission.READ_MEMORY]


class Search(MemoryView):
    @reads(shapes.SearchForm, shapes.CollectionResults)
    def get(self, request: Request) -> Response:
        """Search one collection by meaning and keywords."""
        asked = params(request, shapes.SearchForm)
        filters = {name: asked[name] for name in FACETS}
        found = queries.search(asked["q"], [asked["collection"]], asked["limit"], **filters)
        return Response(shapes.CollectionResults(asked | results(asked["q"], found)).data)


class UngatedRecall(MemoryView):
    @reads(shapes.RecallForm, shapes.Results)
    def get(self, request: Request) -> Response:
        """The best hits across collections, with no floor and no gate."""
        asked = params(request, shapes.RecallForm)
        found = queries.search(asked["q"], list(Collection), asked["limit"], recallable=True)
        best = sorted(found.hits, key=lambda hit: -hit.score)[: asked["limit"]]
        return Response(shapes.Results(results(asked["q"], Found(best, found.limited))).data)


class Context(MemoryView):
    @reads(shapes.ContextForm, shapes.RecallSerializer)
    def get(self, request: Request) -> Response:
        """The gated recall: a block for a prompt, or the reason why there is none."""
        asked = params(request, shapes.ContextForm)
        return Response(shapes.RecallSerializer(queries.recall(asked["q"], asked["profile"])).data)


class Quality(MemoryView):
    @reads(shapes.QualityForm, shapes.QualitySerializer)
    def get(self, request: Request) -> Response:
        """Precision, noise and contamination of a query's hits, estimated from their scores."""
        asked = params(request, shapes.QualityForm)
        return Response(
            shapes.QualitySerializer(quality(asked["q"], asked["collection"], asked["limit"])).data
        )


class QualityBatch(MemoryView):
    @reads(shapes.BatchForm, shapes.BatchQuality)
    def get(self, request: Request) -> Response:
        """The same, for a collection's ten test queries."""
        asked = params(request, shapes.BatchForm)
        each = [
            quality(query, asked["collection"], asked["limit"]) for query in queries_for(asked["collection"])
        ]
        figures = ("precision", "noise", "contamination_risk")
        answer = {
            "queries_tested": len(each),
            "aggregate": {f"avg_{name}": average([one[name] for one in each]) for name in figures},
            "threshold_suggestion": suggest_threshold([score for one in each for score in one["scores"]]),
            "per_query": each,
            "limited": max((one["limited"] for one in each), default=""),
        }
        return Response(shapes.BatchQuality(asked | answer).data)


class Status(MemoryView):
    @reads(None, shapes.MemoryStatus)
    def get(self, request: Request) -> Response:
        """Whether memory is ready, and how many memories are not searchable yet."""
        return Response(shapes.MemoryStatus(queries.status()).data)


class Items(APIView):
    needs = [Permission.REPORT]

    @writes(shapes.ItemsForm, {202: shapes.Accepted})
    def post(self, request: Request) -> Response:
        """Store memories. An item replaces the one that the same writer stored under its key."""
        asked = params(request, shapes.ItemsForm)
        stored = remember(
            asked["collection"], [Item(**item) for item in asked["items"]], actor=caller(request)
        )
        return Response({"accepted": len(asked["items"]), "stored": stored}, status=202)


class Feedback(APIView):
    needs = [Permission.RESOLVE]

    @writes(shapes.FeedbackForm, shapes.FeedbackForm)
    def post(self, request: Request) -> Response:
        """Say whether a memory answered a question. It moves up or down for like questions."""
        asked = params(request, shapes.FeedbackForm)
        give_feedback(asked["key"], [asked["query"]], asked["helpful"], actor=caller(request))
        return Response(asked)
