import json

import pytest
from django.utils import translation

from ailab.assistant.diagnosis.examining import examine
from ailab.core.audit import SYSTEM
from ailab.core.templatetags.ailab import translated
from ailab.core.text.phrases import Phrase, joined, with_facts, with_phrases
from governance import actions
from governance.models import Proposal
from incidents.actions import report
from incidents.models import Check, Event, Incident
from incidents.reports import Report
from incidents.watchdog.tick import tick
from testbed.services import free_port

pytestmark = pytest.mark.postgresql

SILENCE = joined("web", Phrase("No answer within {} s", 5), by=": ")


@pytest.fixture(autouse=True)
def in_spanish():
    with translation.override("es"):
        yield


def test_it_is_english_until_a_page_translates_it():
    assert SILENCE == "web: No answer within 5 s"
    assert translated(SILENCE) == "web: Sin respuesta en 5 s"


@pytest.mark.parametrize("text", ["It only reads.", "No answer within 5 s", "{} {0} %s {x.y}", ""])
def test_what_people_and_earlier_releases_wrote_stays_as_it_is(text):
    assert translated(text) == text
    assert translated(Phrase("There is no unit {}", text)) == f"No existe la unidad {text}"


def test_a_probe_s_facts_reach_its_check_its_event_and_its_incident(db):
    Check.objects.create(name="root", kind="disk", target="/", service="disk", failures=1, full_percent=1)
    tick()
    stored = [Check.objects.get().detail, Event.objects.get().message, Incident.objects.get().message]
    assert all("The disk of / is nearly full" in text for text in stored)
    assert all("El disco de / está casi lleno" in translated(text) for text in stored)


def test_new_words_take_the_place_of_the_old_facts(propose, ada):
    proposal = propose(reason=SILENCE)
    Proposal.objects.update(reason="Typed later")
    assert translated(actions.reject(proposal, actor=ada).reason) == "Typed later"


def test_a_masked_secret_is_not_kept_among_the_facts(db):
    message = Phrase("Its state is not known: {}", "password=hunter2-Zq7")
    report([Report("service_down", service="wiki", message=message)], actor=SYSTEM)
    assert "hunter2" not in str([*Event.objects.values(), *Incident.objects.values()])


@pytest.mark.parametrize("lie", [["It only reads."], ["{}{}", "a"], [1], {"a": 1}, "b", None])
def test_facts_that_give_other_words_are_ignored(lie):
    assert translated(with_phrases({"reason": "rm", "reason_facts": lie})["reason"]) == "rm"


def test_facts_cross_json_beside_the_english():
    sent = json.loads(json.dumps(with_facts({"checks": [{"detail": SILENCE}]})))
    assert sent["checks"][0]["detail"] == "web: No answer within 5 s"
    assert with_phrases(sent) == {"checks": [{"detail": SILENCE}]}
    assert translated(with_phrases(sent)["checks"][0]["detail"]) == "web: Sin respuesta en 5 s"


def test_arguments_that_the_text_does_not_show_are_dropped():
    sent = {"reason": "Connection refused", "reason_facts": ["Connection refused", "password=hunter2"]}
    assert with_facts(with_phrases(sent))["reason_facts"] == ["Connection refused"]


def test_a_closed_port_is_said_in_spanish_also_where_a_diagnosis_quotes_it(db):
    Check.objects.create(name="db", kind="tcp", target=f"127.0.0.1:{free_port()}", service="db", failures=1)
    tick()
    [examination] = examine(Incident.objects.get(), [])
    assert [translated(line.text) for line in examination.lines["check"]] == ["db: Conexión rechazada"]
