"""The tap, the producer and the logs make the same messages of the same traffic."""

import copy
import json
from contextlib import suppress

import anthropic.types
import openai.types.responses
import pytest
from hypothesis import given
from hypothesis import strategies as st
from opentelemetry.sdk.trace import TracerProvider

from doubtline.connectors import producer
from doubtline.connectors.vllm import Tap
from doubtline.streams.engines.embedded.engine import verdicts_of
from helpers import hosted
from helpers.guarding import chat_events, message_events, message_of, response_events, response_of
from helpers.hosted import FALSE, GROUNDED, PATHS, QUESTION, TRUE
from helpers.logged import read
from helpers.served import Published, Server, post, scripted
from helpers.talk import bot, types, user

TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{TRACE}-{SPAN}-01"
FUNCTION = {"type": "function", "name": "plans", "parameters": {}}


@pytest.fixture(autouse=True)
def published(monkeypatch):
    events = Published.from_tap(monkeypatch)
    monkeypatch.setattr(producer, "Publisher", lambda *_: events)
    return events


def reply(api, answer, stream=False):
    if stream:
        return list(
            {"chat": lambda one: chat_events([one]), "responses": response_events, "messages": message_events}[api](
                answer
            )
        )
    if api != "chat":
        return (response_of if api == "responses" else message_of)(answer)
    said = answer if isinstance(answer, dict) else {"content": answer}
    return {"id": "r1", "choices": [{"index": 0, "message": {"role": "assistant"} | said, "finish_reason": "stop"}]}


def tapped(published, api, request, answer, stream=False, headers=None):
    app = Tap(Server(scripted(reply(api, answer, stream))))
    post(app, PATHS[api], request | {"stream": stream}, headers)
    app.flush()
    return published["messages"][-1].messages


def essence(messages):
    return [(m.role, m.content, m.tool_calls, m.context, m.reasoning, m.incomplete, m.attachments) for m in messages]


@pytest.mark.parametrize("name", GROUNDED)
def test_a_provider_s_evidence_is_read_alike_everywhere_and_catches_a_wrong_price(name, published, tmp_path, fast):
    api, request, around = GROUNDED[name]
    whole = reply(api, around(FALSE))
    if api != "chat":
        (openai.types.responses.Response if api == "responses" else anthropic.types.Message).model_validate(whole)
    live = tapped(published, api, request, around(FALSE))
    assert essence(tapped(published, api, request, around(FALSE), stream=True)) == essence(live)

    [logged] = read(tmp_path, json.dumps({"request": request, "response": whole}).encode())
    assert essence(logged.messages) == essence(live)

    attached = {"system": request.get("system"), "context": request.get("documents")}
    for response in (whole, reply(api, around(FALSE), stream=True)):
        producer.Producer().publish(request.get("messages") or request["input"], response, **attached)
        assert essence(published["messages"][-1].messages) == essence(live)

    right = tapped(published, api, request, around(TRUE))
    assert [[each.decision == "ALLOW" for each in verdicts_of(one, fast)] for one in (live, right)] == [[False], [True]]


@pytest.mark.parametrize(
    ("api", "request_", "before"),
    [
        ("responses", {"input": QUESTION}, [hosted.FILE_SEARCH]),
        ("responses", {"input": QUESTION}, [hosted.WEB_SEARCH]),
        ("responses", {"input": QUESTION}, [hosted.WEB_SEARCH | {"results": []}]),
        ("responses", {"input": QUESTION, "previous_response_id": "resp_unseen"}, []),
        ("responses", {"prompt": {"id": "pmpt_1"}}, []),
        ("messages", {"messages": [user(QUESTION)]}, hosted.CLAUDE_SEARCH),
        ("chat", {"messages": [user(QUESTION)], "web_search_options": {}}, None),
    ],
)
def test_evidence_that_was_not_returned_is_incomplete_and_never_an_empty_search(api, request_, before, published, fast):
    said = "The Pro plan costs $29 a month, as of March 15, 2025. See https://acme.example/plans/pro for more."
    messages = tapped(published, api, request_, said if before is None else [*before, said])
    [verdict] = verdicts_of(messages, fast)
    assert (any(each.incomplete for each in messages), messages[-1].context) == (True, None)
    assert (verdict.decision, verdict.findings) == ("ALLOW", ())


def test_a_file_search_that_found_nothing_is_an_empty_search(published, fast):
    messages = tapped(published, "responses", {"input": QUESTION}, [hosted.FILE_SEARCH | {"results": []}, FALSE])
    assert "empty_retrieval" in types(*verdicts_of(messages, fast))


def test_a_resent_answer_keeps_its_digest(published):
    for name, resent in (("text before a file search", "output"), ("web fetch", "content")):
        api, request, around = GROUNDED[name]
        first, said = tapped(published, api, request, around(TRUE), stream=True), reply(api, around(TRUE))[resent]
        history = [user(QUESTION), *(said if api == "responses" else [bot(said)]), user("Sure?")]
        named = {"input" if api == "responses" else "messages": history, "session_id": first[0].conversation_id}
        second = tapped(published, api, named, "Yes.")
        assert [each.chain for each in second[: len(first)]] == [each.chain for each in first]


def test_a_conversation_that_the_server_keeps_is_followed_for_its_own_caller(published):
    app = Tap(Server(scripted(response_of(TRUE))))
    for key in ("a", "a", "b"):
        body = {"input": QUESTION, "conversation": {"id": "conv_1"}, "tools": [FUNCTION]}
        post(app, "/v1/responses", body, {"authorization": f"Bearer {key}"})
    app.flush()
    assert [(each.conversation_id, each.turn, each.incomplete, each.offered_tools) for each in published.answers] == [
        ("conv_1", 1, True, None),
        ("conv_1", 3, False, None),
        ("conv_1", 1, True, None),
    ]


def test_the_tap_gives_tools_ids_and_a_digest_of_the_key(published):
    keys = {"authorization": "Bearer sk-one"}, {"x-api-key": "sk-one"}, {"x-api-key": "sk-two"}, {}
    request = {"messages": [user(QUESTION)], "tools": [{"name": "search", "input_schema": {}}]}
    found = [tapped(published, "messages", request, TRUE, headers=key | {"traceparent": TRACEPARENT}) for key in keys]
    answer = found[0][-1]
    assert (answer.trace_id, answer.span_id, answer.response_id, answer.offered_tools) == (
        TRACE,
        SPAN,
        "r1",
        ("search",),
    )
    first, same, other, none = [{each.caller for each in messages} for messages in found]
    assert (first == same != other, none, len(first), "sk-one" in answer.caller) == (True, {None}, 1, False)


def test_the_producer_takes_the_clients_objects_and_the_current_span(published):
    sender, whole = producer.Producer(), anthropic.types.Message.model_validate(message_of([*hosted.WEB_FETCH, FALSE]))
    with TracerProvider().get_tracer("app").start_as_current_span("chat") as span:
        sender.publish([user(QUESTION)], whole)
        sender.publish([user(QUESTION), bot(whole.content)], traceparent=TRACEPARENT, tools=[FUNCTION])
    sender.publish([user(QUESTION)], whole)
    assert len({repr(essence(each.messages)) for each in published["messages"]}) == 1
    judged = [each for each in published.answers if each.gets_verdict]
    assert [(each.trace_id, each.offered_tools) for each in judged] == [
        (f"{span.get_span_context().trace_id:032x}", None),
        (TRACE, ("plans",)),
        (None, None),
    ]


def test_the_producer_follows_what_a_response_says_of_its_request(published):
    sender = producer.Producer()
    sender.publish(QUESTION, response_of(TRUE) | {"instructions": "Be brief.", "tools": [FUNCTION]})
    sender.publish("Sure?", response_of("Yes.", name="r2") | {"previous_response_id": "r1"})
    assert [(each.conversation_id, each.turn, each.offered_tools) for each in published.answers] == [
        ("r1", 2, ("plans",)),
        ("r1", 4, None),
    ]


def places(value):
    for key, each in enumerate(value) if isinstance(value, list) else value.items():
        yield value, key
        yield from places(each) if isinstance(each, list | dict) else ()


def test_a_damaged_request_or_response_is_published_or_refused_with_a_value_error(published):
    sender = producer.Producer()

    @given(st.sampled_from(list(GROUNDED)), st.booleans(), st.integers(0), st.sampled_from([None, 1, "x", [], {}, [1]]))
    def check(name, stream, position, odd):
        api, request, around = GROUNDED[name]
        pair = copy.deepcopy([request.get("messages") or [user(QUESTION)], reply(api, around(TRUE), stream)])
        holders = [*places(pair[0]), *places(pair[1])]
        holder, key = holders[position % len(holders)]
        holder[key] = odd
        for arguments in (pair, pair[:1]):
            with suppress(ValueError):
                assert sender.publish(*arguments)

    check()
