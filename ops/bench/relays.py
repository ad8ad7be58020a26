"""For the guard's benchmark: a model server whose first token takes 100 ms, and a proxy that only passes bytes on."""

import asyncio
import json
import re
import sys
from collections.abc import AsyncIterator

import httpx
import uvicorn
from fastapi import Request
from fastapi.responses import JSONResponse, Response, StreamingResponse
from prometheus_client import generate_latest

from doubtline.connectors.guard.wire import Event, Receive, Send
from doubtline.connectors.llm.sse import encode_event
from doubtline.ops.services.feed import listen

_FIRST_TOKEN_SECONDS, _TOKEN_SECONDS = 0.1, 0.01


async def _generate(text: str, by: str, pace: float) -> AsyncIterator[bytes]:
    await asyncio.sleep(_FIRST_TOKEN_SECONDS)
    for piece in re.split(r"(?<=\. )" if by == "sentence" else "(?<= )", text):
        yield encode_event({"id": "r", "choices": [{"index": 0, "delta": {"content": piece}}]})
        await asyncio.sleep(pace * piece.count(" "))
    yield (
        encode_event({"id": "r", "choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}) + b"data: [DONE]\n\n"
    )


async def _model(scope: Event, receive: Receive, send: Send) -> None:
    fields = json.loads(await Request(scope, receive).body())
    text = fields.get("say", "")
    if fields.get("stream"):
        events = _generate(text, fields.get("by", "word"), fields.get("pace", _TOKEN_SECONDS))
        return await StreamingResponse(events, media_type="text/event-stream")(scope, receive, send)
    choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
    return await JSONResponse({"id": "r", "choices": [choice]})(scope, receive, send)


def main(role: str, *arguments: str) -> None:
    client = httpx.AsyncClient(trust_env=False)

    async def proxy(scope: Event, receive: Receive, send: Send) -> None:
        if scope["path"] == "/metrics":
            return await Response(generate_latest())(scope, receive, send)
        async with client.stream("POST", arguments[0], content=await Request(scope, receive).body()) as response:
            return await StreamingResponse(response.aiter_raw(), media_type="text/event-stream")(scope, receive, send)

    config = uvicorn.Config(_model if role == "model" else proxy, log_config=None, access_log=False, lifespan="off")
    uvicorn.Server(config).run([listen("127.0.0.1", int(arguments[-1]))])


if __name__ == "__main__":
    main(*sys.argv[1:])
