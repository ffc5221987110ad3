"""A model server that answers at once: `python -m benchmarks.stub_backend PORT`.

A stream never ends, unless the question names one of SCRIPTS.
"""

import asyncio
import json
import sys

import uvicorn

from testbed.stubs import delta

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
SCRIPTS = {b"#loop": ["Use chmod", *["    "] * 4000], b"#line": ["a word " * ((16 << 20) // 7)]}


async def application(scope, receive, send):
    body, more = b"", True
    while more:
        message = await receive()
        body, more = body + message.get("body", b""), message.get("more_body")
    streaming = json.loads(body or "{}").get("stream")
    kind = b"text/event-stream" if streaming else b"application/json"
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", kind)]})
    for pieces in (pieces for name, pieces in SCRIPTS.items() if name in body):
        for piece in pieces:
            event = f"data: {json.dumps(delta(content=piece))}\n\n".encode()
            await send({"type": "http.response.body", "body": event, "more_body": True})
        await send({"type": "http.response.body", "body": b"data: [DONE]\n\n"})
        return
    gone = asyncio.ensure_future(receive())
    while streaming and not gone.done():
        event = f"data: {json.dumps(delta(content='word '))}\n\n".encode()
        await send({"type": "http.response.body", "body": event, "more_body": True})
        await asyncio.sleep(1 / TOKENS_A_SECOND)
    await send({"type": "http.response.body", "body": json.dumps(ANSWER).encode()})


if __name__ == "__main__":
    uvicorn.run(application, port=int(sys.argv[1]), lifespan="off", log_level="error", timeout_keep_alive=600)
