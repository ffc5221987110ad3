from datetime import timedelta

import pytest
from django.utils import timezone

from ailab.core.audit import SYSTEM
from memory.actions import expire, forget, remember
from memory.models import Gist, Memory, Term
from memory.queries import search, status
from memory.text.words import node_key, passages, wording
from memory.values import Item

pytestmark = pytest.mark.postgresql

OLLAMA = "Ollama no responde: el proceso murió por falta de memoria al cargar dos modelos"
DISK = "The backup disk filled up with old snapshots, and the nightly job failed"


def keys(query, limit=5, collection="incidents", **filters):
    return [hit.key for hit in search(query, [collection], limit, **filters).hits]


@pytest.mark.parametrize(
    ("query", "key"),
    [
        ("why did the LLM server crash with low RAM?", "ollama"),
        ("el proceso murio", "ollama"),
        ("EL PROCESO MURIÓ", "ollama"),
        ("no queda espacio para las copias de seguridad", "disk"),
        ("XK4471", "code"),
    ],
)
def test_meaning_and_keywords_work_in_both_languages(store, query, key):
    noise = {f"n{n}": f"Printer {n} reported code ZT{4400 + n} while warming up" for n in range(60)}
    store(ollama=OLLAMA, disk=DISK, code="The projector's lamp was replaced, part XK4471", **noise)
    assert keys(query)[0] == key


@pytest.mark.parametrize("with_payload", [True, False])
def test_the_named_node_comes_first_among_forty(store, with_payload):
    store(
        *(
            Item(f"gpu-{n}", f"CUDA out of memory on gpu-{n}", {"node": f"gpu-{n}"} if with_payload else {})
            for n in range(40)
        )
    )
    for node in ("gpu-17", "gpu-1", "gpu-7", "gpu-30"):
        assert keys(f"¿por qué se quedó sin memoria {node}?")[0] == node


def test_copies_are_one_hit_and_do_not_crowd_out_the_different_event(store):
    start = timezone.now() - timedelta(days=1)
    copies = [
        Item(
            f"c{n}",
            f"12:{n % 60:02}:07 ollama timed out after {900 + n} ms (pid {n})",
            timestamp=start + timedelta(seconds=n),
        )
        for n in range(200)
    ]
    store(*copies, other="ollama timed out because its disk was full")
    hits = {hit.key: hit for hit in search("ollama timed out", ["incidents"], 2).hits}
    assert {key: hit.count for key, hit in hits.items()} == {"c199": 200, "other": 1}
    assert (hits["c199"].first_seen, hits["c199"].last_seen) == (start, start + timedelta(seconds=199))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("error 500", "error 502"),
        ("gpu-1 is down", "gpu-2 is down"),
        ("10.0.0.1:80 down", "10.0.0.1:81 down"),
    ],
)
def test_what_tells_events_apart_is_not_folded(one, other):
    assert wording(one) != wording(other)


def test_a_long_text_is_searchable_to_its_end(store):
    filler = " ".join(f"Step {n} of the migration copied another table without trouble." for n in range(150))
    ending = "Finally the air conditioner leaked water onto the rack and tripped the fuse."
    store(long=f"{filler} {ending}", disk=DISK, ollama=OLLAMA)
    [hit, *_] = search("una fuga de agua del aire acondicionado", ["incidents"], 3).hits
    assert hit.key == "long"
    assert ending in hit.passage


@pytest.mark.parametrize("length", [440, 449, 700, 1793, 5000])
@pytest.mark.parametrize("window", [128, 512])
def test_passages_cover_every_word(length, window):
    words = [f"w{n:04}" for n in range(length // 6 + 1)]
    assert set(words) <= set(" ".join(passages(" ".join(words), window)).split())


def test_filters_apply_before_the_limit(store):
    common = [Item(f"w{n}", f"disk {n} is full", {"severity": "warning"}) for n in range(80)]
    store(*common, Item("rare", "the fan stopped", {"severity": "Critical"}))
    assert keys("disk is full", limit=1, severity="critical") == ["rare"]


def test_a_key_is_replaced_only_by_its_writer(store, monitor, engine):
    store(k=OLLAMA)
    for text in (DISK, "the fan stopped"):
        remember("incidents", [Item("k", text)], actor=monitor)
        engine.catch_up()
    assert {hit.text for hit in search("anything", ["incidents"], 5).hits} == {OLLAMA, "the fan stopped"}
    assert (Gist.objects.count(), engine.ready().index.count()) == (2, 2)


def test_secrets_are_masked_before_storing(db):
    remember(
        "incidents",
        [Item("k", "login with password=hunter2", {"env": {"API_KEY": "abc"}, "tokens": 7})],
        actor=SYSTEM,
    )
    stored = Memory.objects.get()
    assert stored.text == "login with password=[REDACTED]"
    assert stored.payload == {"env": {"API_KEY": "[REDACTED]"}, "tokens": 7}


def test_histories_expire_and_incidents_do_not(store, engine):
    for collection in ("incidents", "routing_history", "cognitive_history"):
        store(Item("old", DISK), Item("new", OLLAMA), collection=collection)
    Memory.objects.filter(key="old").update(timestamp=timezone.now() - timedelta(days=91))
    expire()
    engine.catch_up()
    assert status().collections == {
        "incidents": 2,
        "routing_history": 1,
        "cognitive_history": 1,
        "working_memory": 0,
    }
    assert keys(DISK, collection="routing_history") == ["new"]


def test_a_forgotten_memory_is_gone_at_once_and_stays_gone(store, engine, admin, trail):
    store(disk=DISK)
    forget(Memory.objects.all(), actor=admin)
    assert keys(DISK) == []
    store(disk=DISK + " again")
    assert keys(DISK) == []
    assert Gist.objects.count() == 0
    assert Term.objects.count() == 0
    assert Memory.objects.get().text == ""
    assert trail(event_type="memory_forgotten") == [("memory_forgotten", "admin")]


@pytest.mark.parametrize(
    ("one", "other", "same"),
    [
        ("gpu-b", "GPU-B.lan", True),
        ("nas1", "nas-1.example.com", True),
        ("nas", "nas.tail1234.ts.net", True),
        ("web.prod", "web.staging", False),
        ("db.dc1.example.com", "db.dc2.example.com", False),
        ("10.0.0.1", "10.0.0.2", False),
        ("media", "media.log", False),
    ],
)
def test_a_node_is_the_same_with_its_domain(one, other, same):
    assert (node_key(one) == node_key(other)) == same
