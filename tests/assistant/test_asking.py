import pytest

from ailab.assistant.asking import conversations
from ailab.assistant.asking.conversations import MOST_QUESTIONS
from ailab.assistant.chat.topics import Topic, topic_of
from ailab.assistant.diagnosis import running
from ailab.assistant.models import Conversation, Question

DENIED = ["open /srv/wiki/secret.key: permission denied"]


@pytest.fixture
def ask(api, ada):
    def answered(question, user=ada, **more):
        asked = api(user).post("/api/ask", {"question": question, **more}).json()
        running.advance_all()
        conversations.answer_the_next()
        answer = api(user).get(f"/api/ask/{asked['id']}").json()
        assert answer["done"]
        return "\n".join(answer["paragraphs"])

    return answered


@pytest.mark.parametrize(
    ("question", "topic"),
    [
        ("What's wrong?", Topic.TROUBLE),
        ("why is the wiki down", Topic.TROUBLE),
        ("¿Qué pasa?", Topic.TROUBLE),
        ("what happened last night?", Topic.PAST),
        ("que paso anoche", Topic.PAST),
        ("How did we fix this before?", Topic.FIXES),
        ("¿Cómo lo arreglamos la otra vez?", Topic.FIXES),
        ("Write me a poem", None),
    ],
)
def test_the_questions_that_records_answer(question, topic):
    assert topic_of(question) is topic


def test_what_is_wrong_is_answered_with_no_model_in_the_questions_language(fail, ask, bot):
    assert "No incident is open" in ask("What is wrong?")
    fail(DENIED)
    assert "It is denied access to /srv/wiki/secret.key" in ask("What is wrong?")
    assert "Se le deniega el acceso a /srv/wiki/secret.key" in ask("¿Qué está fallando?")
    assert "secret.key" not in ask("What is wrong?", bot)


def test_the_past_and_its_fixes_come_from_the_records(fixed, ask):
    fixed(DENIED, "Gave the key back to wiki")
    fixed(["disk full"], "Emptied the cache", service="photos")
    assert "Connection refused" in ask("What happened last night?")
    answer = ask("How did we fix wiki before?")
    assert "Gave the key back" in answer
    assert "Emptied the cache" not in answer


def test_another_question_goes_to_the_model_with_the_conversation(backend, ask):
    ask("What is wrong?")
    assert ask("Tell me a joke", conversation=Conversation.objects.get().pk) == "Hello there."
    assert "What is wrong?" in str(backend.requests[-1].json["messages"])


def test_with_no_model_it_says_what_can_be_asked(ask):
    assert "you can ask what is wrong" in ask("Tell me a joke")


def test_a_conversation_is_private_and_bounded(ask, api, ada, bob, browse):
    ask("What is wrong?")
    first = Question.objects.get()
    more = {"question": "What is wrong?", "conversation": first.conversation_id}
    assert api(bob).get(f"/api/ask/{first.pk}").status_code == 404
    assert api(bob).post("/api/ask", more).status_code == 404
    assert browse(bob).get(f"/ops/ask/{first.conversation_id}").status_code == 404
    assert api(ada).post("/api/ask", {"question": "x" * 2001}).status_code == 400
    Question.objects.bulk_create(Question(conversation=first.conversation) for _ in range(MOST_QUESTIONS))
    assert "Start a new one" in api(ada).post("/api/ask", more).text


def test_the_page_keeps_a_question_as_text(fail, browse, ada):
    fail(DENIED)
    running.advance_all()
    page = browse(ada).post("/ops/ask/send", {"question": "<i>what is wrong</i>"}, follow=True).text
    assert "&lt;i&gt;what is wrong" in page
    assert "It is denied access" in page


@pytest.mark.parametrize("stream", [False, True])
def test_investigate_needs_no_backend(fail, chat, stream):
    fail(DENIED)
    running.advance_all()
    answer = chat("What is wrong?", model="investigate", stream=stream)
    assert "1 incident is open." in answer
    assert "It has a diagnosis" in answer
    assert "secret.key" not in answer
