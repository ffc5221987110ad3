"""One contract for both adapters. The server's runs on qdrant-client's local mode, and on a server if given."""

import os
import secrets

import pytest
from qdrant_client import QdrantClient

from ailab.core.errors import Unavailable
from memory.index import Point
from memory.index.edge import EdgeIndex
from memory.index.server import ServerIndex
from testbed.installation import eventually
from testbed.services import free_port

pytestmark = pytest.mark.filterwarnings("ignore:Payload indexes have no effect")
EAST, NORTH = [1.0, 0.0], [0.0, 1.0]


@pytest.fixture(params=["edge", "local mode", "server"])
def connect(request, folder):
    url, prefix = os.environ.get("AILAB_TEST_QDRANT_URL"), f"test_{secrets.token_hex(4)}"
    if request.param == "server" and not url:
        pytest.skip("AILAB_TEST_QDRANT_URL names no Qdrant server")
    if request.param == "edge":
        return lambda: EdgeIndex(folder / "index")
    where = {"url": url} if request.param == "server" else {"path": str(folder / "qdrant")}
    return lambda: ServerIndex(QdrantClient(**where), prefix)


@pytest.fixture
def index(connect):
    opened = connect()
    opened.create("one", 2)
    opened.change(
        [Point(1, EAST, {7: 1}, ["a"]), Point(2, NORTH, {8: 1}, ["a", "b"]), Point(3, NORTH, {}, ["c"])], []
    )
    yield opened
    opened.close()


def test_candidates_are_the_union_of_both_sides_within_the_tags(index):
    assert index.candidates(EAST, {}, ["a"], 1) == {1}
    assert index.candidates(EAST, {8: 1}, ["a"], 1) == {1, 2}
    assert index.candidates(EAST, {7: 1}, ["a", "b"], 1) == {2}


def test_points_are_replaced_and_deleted(index):
    index.change([Point(1, EAST, {}, ["c"])], [3, 99])
    assert (index.count(), index.candidates(NORTH, {7: 1}, ["c"], 5)) == (2, {1})


def test_a_generation_survives_until_the_next(index, connect):
    index.close()
    again = connect()
    assert (again.open("other"), again.open("one"), again.count()) == (False, True, 3)
    again.create("two", 3)
    assert (again.count(), again.open("one")) == (0, False)
    again.close()


def test_the_embedded_index_admits_one_holder(folder):
    first = EdgeIndex(folder / "index")
    with pytest.raises(Unavailable, match="AILAB_QDRANT_URL"):
        EdgeIndex(folder / "index")
    first.close()


def test_writes_made_during_an_optimization_reach_the_new_shard(folder):
    index = EdgeIndex(folder / "index", optimize_after=10)
    index.create("one", 2)
    index.change([Point(number, EAST, {}, ["a"]) for number in range(20)], [])
    before = index.path
    index.maintain()
    index.change([Point(50, NORTH, {}, ["a"])], [0, 1])
    eventually(lambda: index.maintain() or index.path != before)
    assert index.count() == 19
    assert index.candidates(NORTH, {}, ["a"], 1) == {50}
    assert not before.exists()
    index.close()


def test_a_server_that_is_down_is_named():
    client = QdrantClient(f"http://127.0.0.1:{free_port()}", check_compatibility=False)
    with pytest.raises(Unavailable, match="AILAB_QDRANT_URL"):
        ServerIndex(client, "test").open("one")
