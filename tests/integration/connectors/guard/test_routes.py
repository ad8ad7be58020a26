"""No answer gets round the guard in silence."""

import logging

import openai
import pytest

from helpers.guarding import FALLBACK, READING, RIGHT, WEATHER, WRONG, as_json, ask, response_of, said_item
from helpers.talk import user

SETTING = "DOUBTLINE_GUARD_UNCHECKED_ROUTES"
CHAT = {"model": "m", "messages": [user(WEATHER)], "doubtline": {"context": READING}}
GENERATING = [
    "/api/chat", "/api/generate", "/v2/chat", "/cohere/v2/chat", "/completion", "/infill", "/generate", "/v1/batches",
    "/v1/messages/batches", "/v1/chat/completions/batch", "/inference/v1/generate", "/v1/threads/t1/runs",
    "/v1beta/models/gemini:generateContent", "/model/claude/converse", "/v1/complete", "/v1/conversations",
    "/invocations",
]  # fmt: skip
HARMLESS = [
    "/v1/embeddings",
    "/api/embed",
    "/v2/rerank",
    "/v1/moderations",
    "/v1/files",
    "/v1/audio/speech",
    "/tokenize",
]


def test_a_route_that_may_generate_text_is_refused_with_the_setting_and_others_pass(guard, upstream):
    http = guard().http
    upstream.says(as_json({}))
    for path in GENERATING:
        reply = http.post(path, json={"inputs": WEATHER})
        assert (reply.status_code, f"{path.lower()} to {SETTING}" in reply.json()["error"]["message"]) == (403, True)
    assert upstream.requests == []
    assert {http.post(path, json={}).status_code for path in HARMLESS} == {200}
    assert http.post("/invocations", json={"model": "m", "input": "a"}).status_code == 200


@pytest.mark.parametrize("settings", [{"guard_mode": "observe"}, {"guard_unchecked_routes": "/v2/chat, /v1/threads/*"}])
def test_what_is_let_by_is_counted_and_logged_once(guard, upstream, caplog, settings):
    http = guard(**settings).http
    upstream.says(as_json({}))

    def count():
        line = 'doubtline_guard_unread_total{generates="true",route="POST /v1/threads/*/runs"} '
        return float(http.get("/metrics").text.partition(line)[2].partition("\n")[0] or 0)

    before = count()
    with caplog.at_level(logging.WARNING, "doubtline"):
        assert all(http.post(f"/v1/threads/thread_{number}/runs", json={}).is_success for number in range(3))
    assert (count() - before, caplog.text.count("/v1/threads/*/runs")) == (3, 1)


def test_sagemaker_s_route_is_checked(guard, upstream):
    upstream.says(WRONG)
    assert FALLBACK in guard().http.post("/invocations", json=CHAT).text
    assert upstream.requests[0].path == "/invocations"


def test_a_history_that_is_unreadable_or_too_long_does_not_spare_its_answer(guard, upstream):
    http = guard().http
    upstream.says(WRONG)
    for history in ([user([{"type": "text", "text": 5}])], [user("Hi")] * 10_001):
        assert FALLBACK in http.post("/v1/chat/completions", json=CHAT | {"messages": history}).text


def test_a_background_response_is_checked_if_streamed_and_otherwise_refused(guard, upstream):
    upstream.says(WRONG)
    http, body = guard().http, {"input": WEATHER, "background": True, "doubtline": {"context": READING}}
    streamed = http.post("/v1/responses", json=body | {"stream": True}).text
    assert (FALLBACK in streamed, "temperature" in streamed) == (True, False)
    assert f"/v1/responses/* to {SETTING}" in http.post("/v1/responses", json=body).text
    assert guard(guard_unchecked_routes="/v1/responses/*").http.post("/v1/responses", json=body).is_success
    assert b"doubtline" not in upstream.requests[-1].body


@pytest.mark.parametrize("stream", [False, True])
def test_a_held_answer_does_not_come_back_from_the_upstream_s_store(guard, upstream, stream):
    client = guard().openai
    upstream.says(RIGHT, WRONG)
    for _ in range(2):
        ask(client, WEATHER, READING, "responses", stream)
    passed, held = response_of(RIGHT, name="r1"), response_of(WRONG, name="r2")
    upstream.says(as_json(passed), as_json(held))
    other = client.with_options(api_key="another key of the account")
    assert [other.responses.retrieve(each).output_text for each in ("r1", "r2")] == [RIGHT, FALLBACK]
    assert client.responses.cancel("r2").output_text == FALLBACK

    items = [*passed["output"], *held["output"], said_item(RIGHT, "a copy")]
    upstream.says(as_json({"object": "list", "data": items, "has_more": False}))
    for listed in (client.conversations.items.list("conv_1"), client.responses.input_items.list("r3")):
        assert [each.content[0].text for each in listed.data] == [RIGHT, FALLBACK, RIGHT]
    upstream.says((200, {"content-type": "text/event-stream"}, b"data: {}\n\n"))
    with pytest.raises(openai.ConflictError, match="held back"):
        client.responses.retrieve("r2", stream=True)


def test_a_stored_answer_that_this_guard_never_saw_is_refused_unless_its_route_is_allowed(guard, upstream):
    upstream.says(as_json(response_of(WRONG)))
    with pytest.raises(openai.PermissionDeniedError, match=rf"/v1/responses/\* to {SETTING}"):
        guard().openai.responses.retrieve("r1")
    assert guard(guard_unchecked_routes="/v1/responses/*").openai.responses.retrieve("r1").output_text == WRONG


def test_a_stored_chat_completion_gives_the_fallback_too(guard, upstream):
    served = guard()
    stored = {"id": "r1", "choices": [{"index": 0, "message": {"role": "assistant", "content": WRONG}}]}
    upstream.says(WRONG, as_json(stored), as_json({"object": "list", "data": [stored]}))
    served.http.post("/v1/chat/completions", json=CHAT | {"store": True})
    completions = served.openai.chat.completions
    found = completions.retrieve("r1"), completions.list().data[0]
    assert [each.choices[0].message.content for each in found] == [FALLBACK] * 2
