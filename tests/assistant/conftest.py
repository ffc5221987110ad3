from pathlib import Path

import openai
import pytest

from ailab.assistant.chat import writer
from ailab.assistant.content import runbooks
from ailab.assistant.models import Backend, Turn
from ailab.core.actions import create_token
from testbed.installation import eventually
from testbed.stubs import says, serving

SOFIA = Path(__file__).parents[2] / "examples/sofia"


@pytest.fixture
def backend(transactional_db):
    with serving(says("Hello there.")) as server:
        Backend.objects.create(
            name="first", url=f"{server.url}/v1", node="gpu-a", model="chat-8b", key_variable="TEST_KEY"
        )
        yield server


@pytest.fixture
def client(served, bot, configure):
    configure(personas=(SOFIA,))
    runbooks.install_starters()
    writer.waiting.clear()
    with openai.OpenAI(
        base_url=f"{served}/v1", api_key=create_token(bot, actor="test")[1], max_retries=0
    ) as made:
        yield made


@pytest.fixture
def chat(client):
    def send(*messages, model="auto", stream=False, **options):
        history = [each if isinstance(each, dict) else {"role": "user", "content": each} for each in messages]
        answer = client.chat.completions.create(
            model=f"ailab-router/{model}", messages=history, stream=stream, **options
        )
        if stream:
            return "".join(chunk.choices[0].delta.content or "" for chunk in answer if chunk.choices)
        return answer.choices[0].message.content

    return send


@pytest.fixture
def trace():
    def latest(after=1):
        eventually(lambda: len(writer.waiting) >= after)
        writer.flush()
        return Turn.objects.latest("pk")

    return latest
