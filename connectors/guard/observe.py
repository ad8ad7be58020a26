"""Passes an answer on as it comes, and checks it afterwards."""

from contextlib import suppress

import httpx

from doubtline.connectors.guard.call import ProxyCall, as_headers, detach, worst
from doubtline.connectors.guard.upstream import headers_of, relay, whole_body
from doubtline.connectors.guard.wire import MALFORMED, Frames, HttpError, comment, decode
from doubtline.connectors.llm.answers import Answers
from doubtline.connectors.llm.entries import Json
from doubtline.connectors.llm.sse import is_event_stream


async def observe(call: ProxyCall) -> None:
    async with call.ask() as response:
        if response.status_code != 200:
            return await relay(response, call.client)
        if is_event_stream(response.headers.get("content-type", "")):
            return await _stream(call, response)
        body = await whole_body(response)
    answers = Answers()
    with suppress(*MALFORMED):
        answers.add(decode(body) or {})
    note = await detach(_note(call, answers))
    return await call.client.reply(200, body, [*headers_of(response), *as_headers(note)])


async def _stream(call: ProxyCall, response: httpx.Response) -> None:
    answers, frames = Answers(), Frames()
    await call.client.start(200, headers_of(response))
    try:
        async for piece in response.aiter_bytes():
            await call.client.write(piece)
            with suppress(*MALFORMED, HttpError):
                for each in frames.add(piece):
                    answers.add(each.data or {})
    finally:
        pending_note = detach(_note(call, answers))
    # The result goes in an SSE comment after the last event, so clients neither parse it nor wait for it.
    end_of_last_event = b"\n\n" if frames.end() else b""
    await call.client.write(end_of_last_event + comment(await pending_note), more=False)


async def _note(call: ProxyCall, answers: Answers) -> Json:
    """Checks the answers, and returns what the client is told about the riskiest."""
    if call.checker.is_overloaded:
        return call.unchecked("too many checks are waiting")
    return worst(call.settle(await call.check(answers), "observed"))
