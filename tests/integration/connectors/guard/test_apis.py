"""Anthropic's API and the providers' own evidence, through the official clients."""

import anthropic
import pytest

from doubtline.connectors.guard import Guard
from helpers import hosted
from helpers.guarding import (
    FALLBACK,
    PAUSE,
    READING,
    RIGHT,
    WEATHER,
    WRONG,
    as_json,
    ask,
    ask_claude,
    message_of,
    text_in,
)
from helpers.hosted import FALSE, GROUNDED, QUESTION, TRUE
from helpers.talk import bot, types, user

ATTACHED = {"extra_body": {"doubtline": {"context": READING}}}


def text_from(served, api, request, stream):
    if api == "messages":
        return text_in(ask_claude(served.anthropic, stream=stream, **request)[0])
    if api == "responses" and stream:
        with served.openai.responses.stream(model="m", **request) as events:
            shown = "".join(each.delta for each in events if each.type == "response.output_text.delta")
            assert events.get_final_response().output_text == shown
        return shown
    if api == "responses":
        return served.openai.responses.create(model="m", **request).output_text
    got = served.openai.chat.completions.create(model="m", messages=[], stream=stream, extra_body=request)
    choices = [choice for each in (got if stream else [got]) for choice in each.choices]
    return "".join((each.delta if stream else each.message).content or "" for each in choices)


def test_a_provider_s_own_evidence_is_checked_streamed_or_not(guard, upstream):
    served = guard(guard_hold_on="review")
    for name, (api, request, around) in GROUNDED.items():
        for stream in (False, True):
            upstream.says(around(TRUE), around(FALSE))
            right, wrong = (text_from(served, api, request, stream) for _ in range(2))
            assert (right.endswith(TRUE), wrong.endswith(FALLBACK), "499" in wrong) == (True, True, False), name


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_s_client_gets_the_fallback_the_note_and_a_second_draft(guard, upstream, stream):
    client = guard().anthropic
    upstream.says([hosted.THINKING, RIGHT], [hosted.THINKING, WRONG, hosted.TOOL_USE], WRONG[25:], RIGHT)
    (passed, note), (held, held_note) = (ask_claude(client, [user(WEATHER)], stream, **ATTACHED) for _ in range(2))
    assert (passed.content[0].thinking, text_in(passed), note["action"]) == (
        hosted.THINKING["thinking"],
        RIGHT,
        "passed",
    )
    assert (text_in(held), held.stop_reason, held_note["decision"]) == (
        "It is sunny in Baltimore.\n\n" * stream + FALLBACK,
        "end_turn",
        "BLOCK",
    )
    assert "tool_use" not in [each.type for each in held.content]
    again, note = ask_claude(guard(guard_regenerate=1).anthropic, [user(WEATHER)], stream, system="Hi.", **ATTACHED)
    assert (text_in(again), note["action"]) == (RIGHT, "regenerated")
    assert upstream.requests[-1].json["system"].startswith("Hi.\n\nA draft")


@pytest.mark.parametrize("stream", [False, True])
def test_anthropic_s_client_gets_a_refusal_if_it_asked_for_json(guard, upstream, stream):
    upstream.says('{"answer": "The Harbor Lights play on March 15 at 7:30 PM. Tickets are $45."}')
    options = {"output_config": {"format": {"type": "json_schema", "schema": {}}}}
    held, _ = ask_claude(
        guard().anthropic, [user("Concerts?")], stream, extra_body={"doubtline": {"context": []}}, **options
    )
    assert (held.content, held.stop_reason, held.stop_details.explanation) == ([], "refusal", FALLBACK)


def test_text_after_a_hosted_search_goes_out_before_the_stream_ends(guard, upstream):
    served = guard()
    upstream.says(["Let me look.", *hosted.WEB_FETCH, f"{TRUE} Anything{PAUSE} else?"])
    with served.anthropic.messages.stream(model="m", max_tokens=9, messages=[user(QUESTION)]) as events:
        assert "month" in (each.strip() for each in events.text_stream)
    upstream.says(["Let me look.", hosted.FILES_FOUND, f"{TRUE} Anything{PAUSE} else?"])
    with served.openai.responses.stream(model="m", input=QUESTION, tools=[{"type": "file_search"}]) as events:
        assert " month" in (getattr(each, "delta", "") for each in events)
    assert upstream.requests[-1].json["include"] == ["file_search_call.results"]


def test_anthropic_s_base_url_key_and_errors(guard, upstream):
    for url in (upstream.url, upstream.url.removesuffix("/v1")):
        upstream.says(RIGHT, as_json({"input_tokens": 3}))
        client = guard(url, guard_key="sk-caller").anthropic
        ask_claude(client, [user(WEATHER)])
        assert client.messages.count_tokens(model="m", messages=[user("Hi")]).input_tokens == 3
    assert [(each.path, each.headers["x-api-key"]) for each in upstream.requests] == [
        ("/v1/messages", None),
        ("/v1/messages/count_tokens", None),
    ] * 2
    with pytest.raises(anthropic.AuthenticationError) as raised:
        ask_claude(client.with_options(api_key="wrong"), [user(WEATHER)])
    assert (raised.value.body["type"], raised.value.body["error"]["type"]) == ("error", "authentication_error")
    upstream.says(
        (200, {"content-type": "text/event-stream", "content-length": "99"}, b'event: ping\ndata: {"type": "ping"}\n\n')
    )
    with pytest.raises(anthropic.APIStatusError, match="broke off"):
        ask_claude(client, [user(WEATHER)], stream=True)


def test_check_and_the_library_read_anthropic_s_messages_and_vllm_s_documents(guard):
    http, fetched = guard(None).http, message_of([*hosted.WEB_FETCH, FALSE])
    rows = [
        {"messages": [*GROUNDED["document"][1]["messages"], bot([hosted.THINKING, {"type": "text", "text": FALSE}])]},
        {"messages": [user(QUESTION), fetched]},
        {"messages": [user(QUESTION), bot(FALSE)], "system": [{"type": "text", "text": TRUE}], "id": "c1"},
        {"messages": [user(QUESTION), bot(FALSE)], "system": TRUE, "session_id": "c2"},
        {"messages": [user(QUESTION), bot(FALSE)], "documents": [{"text": TRUE}]},
    ]
    for row in rows:
        reply = http.post("/v1/check", json=row, headers={"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
        assert ("$29" in reply.json()["findings"][0]["evidence"][0]["quote"], reply.json()["trace_id"]) == (
            True,
            "a" * 32,
        )
    with Guard(fast=True) as library:
        assert types(library.check([user(QUESTION), anthropic.types.Message.model_validate(fetched)]))
        assert types(library.check([user(QUESTION), bot(FALSE)], system=TRUE))


def test_a_conversation_that_the_server_keeps_is_checked_against_its_earlier_evidence(guard, upstream):
    served = guard(guard_hold_on="review")
    client = served.openai
    upstream.says(as_json({"id": "conv_1", "object": "conversation"}), [hosted.FILES_FOUND, TRUE], FALSE)
    name = client.conversations.create().id
    first, second = (client.responses.create(model="m", input=QUESTION, conversation=name) for _ in range(2))
    assert (first.output_text, second.output_text) == (TRUE, FALLBACK)


def test_the_reply_says_how_much_was_checked(guard, upstream):
    served = guard()
    upstream.says(RIGHT, "Canberra is the capital of Australia.")
    raw = served.openai.chat.completions.with_raw_response.create(model="m", messages=[user(WEATHER)], **ATTACHED)
    assert (raw.headers["x-doubtline-coverage"], raw.parse().doubtline["coverage"]) == ("1.0", 1)
    assert ask(served.openai, "What is its capital?", None, stream=True)[1]["coverage"] == 0


def test_the_fallback_can_be_set_by_label(guard, upstream, monkeypatch):
    monkeypatch.setenv("DOUBTLINE_GUARD_FALLBACKS", '{"language=de": "Das weiß ich nicht."}')
    upstream.says(WRONG)
    client = guard().openai
    given = [ask(client, WEATHER, READING, labels={"language": each})[0] for each in ("de", "fr")]
    with Guard(fast=True) as library:
        verdict = library.check([user(WEATHER), bot(WRONG)], context=READING, labels={"language": "de"})
        assert [*given, library.fallback_for(verdict)] == ["Das weiß ich nicht.", FALLBACK, "Das weiß ich nicht."]
