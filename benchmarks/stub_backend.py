"""A model server that answers at once: `python -m benchmarks.stub_backend PORT`. A stream never ends."""

import asyncio
import json
import sys

import uvicorn

from tests.stubs import delta

MESSAGE = {"role": "assistant", "content": "The disk has 40 GB free, and nothing is down."}
ANSWER = {
    "id": "1",
    "object": "chat.completion",
    "created": 0,
    "model": "stub",
    "choices": [{"index": 0, "message": MESSAGE, "finish_reason": "stop"}],
    "usage": {"prompt_tokens": 10, "completion_tokens": 10, "total_tokens": 20},
}
TOKENS_A_SECOND = 20


async def application(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    streaming = json.loads(body or "{}").get("stream")
    kind = b"text/event-stream" if streaming else b"application/json"
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
    gone = asyncio.ensure_future(receive())
    while streaming and not gone.done():
        event = f"data: {json.dumps(delta(content='word '))}\n\n".encode()
        await send({"type": "http.response.body", "body": event, "more_body": True})
        await asyncio.sleep(1 / TOKENS_A_SECOND)
    await send({"type": "http.response.body", "body": json.dumps(ANSWER).encode()})


if __name__ == "__main__":
    uvicorn.run(application, port=int(sys.argv[1]), lifespan="off", log_level="error", timeout_keep_alive=600)
