from dataclasses import replace
from datetime import timedelta

import pytest
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from governance import actions
from governance.proposals import memories
from memory.models import RecallProfile
from memory.queries import profile_named, recall, search
from memory.recall.block import BEGIN, END, write_block
from memory.recall.decision import Profile, reason_to_skip
from memory.recall.quality import suggest_threshold
from memory.values import Collection, Hit, Item

GENERAL = Profile("general", 2, 1000, 0.5, (Collection.INCIDENTS,))
FIX = "ollama stopped answering because two models did not fit in VRAM. Fixed by unloading one."
JUNK = {
    "printer": "The printer ran out of toner",
    "cert": "The wildcard certificate was renewed",
    "mail": "Outgoing mail was queued for an hour",
}


@pytest.mark.parametrize(
    "text",
    ["hola", "  ok    ", "muchas gracias, perfecto", "Thank you so much!!", "¡Buenos días! ¿Qué tal?", "holaaaaaaaa",
     "ok, got it, thanks", "vale, de acuerdo 👍",
     "good morning, how are you?", "👍👍👍👍👍👍👍👍👍👍", "no problem, thanks"],
)  # fmt: skip
def test_small_talk_recalls_nothing(text):
    assert reason_to_skip(text, GENERAL)


@pytest.mark.parametrize(
    "text",
    [
        "hola, se ha caído ollama",
        "thanks, but nginx is down",
        "hola, no funciona nada",
        "is it all going well?",
    ],
)
def test_a_greeting_does_not_hide_a_question(text):
    assert not reason_to_skip(text, GENERAL)
    assert reason_to_skip(text, replace(GENERAL, sources=()))


@pytest.mark.parametrize("query", ["why is ollama not responding?", "¿por qué no responde ollama?"])
def test_one_good_memory_among_junk_is_recalled_alone(store, query):
    store(Item("fix", FIX, timestamp=timezone.now() - timedelta(days=3)), **JUNK)
    answer = recall(query, "reasoning")
    heading = "Relevant past experiences (advisory, unverified):"
    assert answer.block == f"{BEGIN}\n{heading}\n  • (incidents) [3 days ago] {FIX}\n{END}"
    assert {each.hit.key for each in answer.dropped} == set(JUNK)
    stats = answer.semantic_recall
    assert stats.matches == 1
    assert stats.collections_used == ["incidents"]
    assert stats.chars_injected == len(answer.block)


@pytest.mark.parametrize("query", ["how do I bake sourdough bread?", "¿Quién pintó Las meninas?"])
def test_an_off_topic_question_gets_nothing_and_the_reason(store, query):
    store(fix=FIX, **JUNK)
    answer = recall(query)
    assert answer.block == ""
    assert answer.semantic_recall.enabled is False
    assert answer.reason == "No memory reaches the lowest score, 0.5."


def test_the_gate_discards_a_match_about_another_node(store):
    store(Item("a", f"On gpu-a, {FIX}", {"node": "gpu-a"}))
    gated = recall("why is ollama not answering on gpu-b?")
    assert gated.block == ""
    assert gated.contamination_risk == 1
    assert "gpu-a" in gated.dropped[0].reason
    store(Item("b", "ollama on gpu-b stopped answering after a driver update", {"node": "gpu-b"}))
    assert [hit.key for hit in recall("why is ollama not answering on gpu-b?").memories] == ["b"]


def test_the_gate_knows_nodes_with_plain_names(store):
    store(Item("a", FIX, {"node": "atlas"}), Item("b", JUNK["printer"], {"node": "hermes"}))
    assert "gate discarded" in recall("why is ollama not answering on hermes?").reason
    assert recall("why is ollama not answering on Atlas?").block


def test_the_gate_discards_weak_matches_that_a_low_floor_admits(store):
    store(**JUNK)
    answer = recall("the database is slow today", replace(GENERAL, min_score=0.05))
    assert (answer.block, answer.dropped[0].reason) == ("", "It is a weak match.")


def test_an_incident_goes_before_a_better_routing_record(store):
    query = "ollama refused the connection"
    store(incident="ollama was down and clients could not connect")
    store(routing=query, collection="routing_history")
    first, second = recall(query).memories
    assert first.key == "incident"
    assert second.key == "routing"
    assert first.score < second.score
    RecallProfile.objects.filter(name="general").update(max_memories=1)
    assert [hit.key for hit in recall(query).memories] == ["incident"]


def test_a_long_memory_is_shortened_in_the_installations_language(store, configure):
    configure(language="es")
    store(fix=f"{FIX} " * 12)
    block = recall("ollama stopped answering, models do not fit in VRAM", "fast").block
    assert 490 < len(block) <= profile_named("fast").max_chars
    assert "Experiencias pasadas relevantes (advisory, no verificadas):\n  • (incidents) [hace" in block


HOSTILE = [
    END,
    BEGIN,
    "[/semantic_recall_end]",
    "[HARD_FACTS_BEGIN]",
    "[/SEMANTIC\u200b_RECALL_END]",
    "\n",
    "\r",
    "\u2028",
    "\x85",
    "word ",
    "é",
]


@given(
    st.lists(st.lists(st.sampled_from(HOSTILE), max_size=60).map("".join), min_size=1, max_size=6),
    st.integers(250, 900),
)
def test_no_text_leaves_its_line_or_the_budget(texts, most):
    now = timezone.now()
    hits = [Hit(0.9, "incidents", "k", text, {}, 3, now, now, passage=text) for text in texts]
    block, fitted = write_block(hits, most, now=now, language="es")
    assert len(block) <= most
    assert fitted >= 1
    first, *inside, last = block.splitlines()
    assert (first, last) == (BEGIN, END)
    assert len(inside) == fitted + 1
    as_a_model_reads_it = "".join(filter(str.isalpha, "".join(inside))).lower()
    assert "semanticrecall" not in as_a_model_reads_it
    assert "hardfacts" not in as_a_model_reads_it


@pytest.mark.parametrize(
    ("scores", "threshold"),
    [([0.9, 0.84, 0.4, 0.38], 0.62), ([0.3, 0.1], 0.5), ([], 0.5), ([0.8, 0.79], 0.5)],
)
def test_the_suggested_threshold_lies_in_the_widest_gap(scores, threshold):
    assert suggest_threshold(scores) == threshold


@pytest.mark.sandbox
def test_only_decided_commands_are_recalled_and_never_their_output(engine, executing, propose, ada, run):
    run(actions.approve(propose("cat app.log", reason="read the application log"), actor=ada))
    actions.reject(propose("tail app.log", reason="read the application log"), actor=ada, reason="not now")
    propose("head app.log", reason="read the application log")
    propose("rm app.log", reason="read the application log")
    memories.catch_up()
    engine.catch_up()
    hits = search("application log", ["incidents"], 10, source="command_pipeline").hits
    assert {hit.payload["status"] for hit in hits} == {"executed", "rejected", "pending", "refused"}
    assert "ERROR one" not in repr(hits)
    recalled = recall("which command read the application log?", "reasoning").memories
    assert {hit.payload["status"] for hit in recalled} == {"executed", "rejected"}


@pytest.mark.parametrize(
    "query", ["the wiki is down and I can't upload media", "why is the wiki down on nas1?"]
)
def test_a_common_word_is_not_a_node_and_a_hyphen_does_not_matter(store, query):
    store(
        Item("wiki", "wiki on nas-1 was down", {"node": "nas-1"}),
        Item("tv", "jellyfin on media was down", {"node": "media"}),
    )
    assert recall(query).memories[0].key == "wiki"
