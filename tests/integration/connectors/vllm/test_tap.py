import json
import math
import subprocess
import sys

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from doubtline.connectors.vllm import Tap, tap
from helpers.served import CASES, Published, Response, Server, path_of, post, recorded, request_of, unasked
from helpers.talk import bot, user

ADDED = ("hallucination_info", "sequence_hallucination_info")
ANSWERED = [case for case in CASES if not case.startswith("error")]
CHAT = "/v1/chat/completions"


@pytest.fixture(autouse=True)
def published(monkeypatch):
    return Published.from_tap(monkeypatch)


def without(value, keys):
    if isinstance(value, dict):
        return {key: without(each, keys) for key, each in value.items() if key not in keys}
    return [without(each, keys) for each in value] if isinstance(value, list) else value


def found(value, key):
    if isinstance(value, dict):
        return [*([value[key]] if key in value else []), *found(list(value.values()), key)]
    return [each for part in value for each in found(part, key)] if isinstance(value, list) else []


def texts(case):
    """Each choice's text, as a client would put it together."""
    by_index = {}
    for event in recorded(case).events:
        for choice in event.get("choices", ()):
            piece = choice.get("text") or (choice.get("delta") or choice.get("message") or {}).get("content")
            by_index[choice["index"]] = by_index.get(choice["index"], "") + (piece or "")
        if event.get("type") == "response.output_text.delta":
            by_index[0] = by_index.get(0, "") + event["delta"]
    return [text for _, text in sorted(by_index.items())]


@pytest.mark.parametrize("case", ANSWERED)
def test_a_recording_cut_anywhere_gives_the_same_response_and_events(case, published):
    def run(cuts):
        published.clear()
        response = post(Tap(Server(case, cuts=cuts)), path_of(case), request_of(case))
        return response, [replace(each, time=None) for each in published.answers]

    whole, answers = run(())
    assert without(whole.events, ADDED) == recorded(case).events
    assert whole.body.endswith(b"data: [DONE]\n\n") == recorded(case).body.endswith(b"data: [DONE]\n\n")
    assert whole.body.count(b"event: ") == recorded(case).body.count(b"event: ")
    assert [each.content for each in answers] == texts(case)
    assert len(found(whole.events, "sequence_hallucination_info")) == len(answers)
    assert run(range(len(recorded(case).body))) == (whole, answers)

    @settings(max_examples=15)
    @given(st.lists(st.integers(0, len(recorded(case).body)), max_size=30))
    def check(cuts):
        assert run(cuts) == (whole, answers)

    check()


@pytest.mark.parametrize("case", [each for each in ANSWERED if "no_logprobs" not in each])
def test_logprobs_are_asked_for_published_and_hidden_again(case, published):
    server = Server(case)
    response = post(Tap(server), path_of(case), unasked(case))
    assert b"logprobs" in server.bodies[0]
    assert not any(found(response.events, "logprobs"))
    assert not found(response.events, "hallucination_info")
    hidden = ("logprobs", "top_logprobs", *ADDED)
    assert without(response.events, hidden) == without(recorded(case).events, hidden)
    assert all(each.logprobs for each in published.answers)
    assert all(0 <= each["confidence_score"] <= 1 for each in found(response.events, "sequence_hallucination_info"))


@pytest.mark.parametrize(("method", "window"), [("min", 3), ("normalized", 3), ("normalized", 50)])
def test_each_entry_has_its_windows_confidence(monkeypatch, method, window):
    monkeypatch.setenv("VLLM_HALLUCINATION_DETECTION_METHOD", method)
    monkeypatch.setenv("VLLM_HALLUCINATION_DETECTION_WINDOW_SIZE", str(window))
    events = post(Tap(Server("chat_stream_high_temp")), CHAT, request_of("chat_stream_high_temp")).events
    entries = [entry for each in found(events, "logprobs") if each for entry in each["content"]]
    chances, scores = [math.exp(entry["logprob"]) for entry in entries], []
    for end, entry in enumerate(entries, 1):
        last = chances[:end][-window:]
        scores.append(min(last) if method == "min" else math.prod(last) ** (1 / len(last)))
        assert entry["hallucination_info"]["confidence_score"] == pytest.approx(scores[-1], abs=1e-4)
    [summary] = found(events, "sequence_hallucination_info")
    assert (summary["method"], summary["window_size"], summary["tokens"]) == (method, window, len(entries))
    assert summary["confidence_score"] == pytest.approx(min(scores[min(window, len(scores)) - 1 :]), abs=1e-4)


def test_chunks_name_their_answer_and_spell_its_text(published):
    post(Tap(Server("chat_stream_length")), CHAT, request_of("chat_stream_length"))
    [answer], chunks = published.answers, published["tokens"]
    assert {(each.conversation_id, each.message_id, each.turn) for each in chunks} == {
        (answer.conversation_id, answer.message_id, answer.turn)
    }
    assert [each.final for each in chunks] == [False] * (len(chunks) - 1) + [True]
    assert "".join(token.text for each in chunks for token in each.tokens) == answer.content
    assert all(answer.content.startswith(each.tokens[0].text, each.offset) for each in chunks if each.tokens)


def test_other_choices_are_alternatives_and_a_tool_call_is_kept(published):
    post(Tap(Server("chat_stream_n2")), CHAT, request_of("chat_stream_n2"))
    post(Tap(Server("chat_stream_tool_call")), CHAT, request_of("chat_stream_tool_call"))
    first, second, calling = published.answers
    assert (first.alternatives, second.alternatives) == ((second.content,), (first.content,))
    assert [(each.name, json.loads(each.arguments)) for each in calling.tool_calls] == [
        ("get_weather", {"city": "Paris"})
    ]


@pytest.mark.parametrize(
    ("extra", "headers", "expected"),
    [
        ({"doubtline": {"conversation_id": "body"}}, {"x-conversation-id": "header"}, "body"),
        ({"session_id": "field"}, {"x-conversation-id": "header", "x-session-id": "session"}, "header"),
        ({"session_id": "field"}, {"x-session-id": "session"}, "session"),
        ({"session_id": "field"}, {}, "field"),
        ({}, {}, recorded("chat_stream").events[0]["id"]),
    ],
)
def test_the_conversations_id(published, extra, headers, expected):
    post(Tap(Server("chat_stream")), CHAT, request_of("chat_stream") | extra, headers)
    assert published.answers[0].conversation_id == expected


def test_context_and_labels_reach_the_answer_and_not_the_model(published):
    server, history = Server("chat_nonstream"), [user("Hi"), bot("Hello."), user("Capital?")]
    attached = {"context": ["Lyon."], "labels": {"tenant": "acme"}}
    post(Tap(server), CHAT, request_of("chat_nonstream") | {"messages": history, "doubtline": attached})
    [answer] = published.answers
    assert (answer.turn, answer.context[0].text, answer.labels) == (3, "Lyon.", {"tenant": "acme"})
    assert json.loads(server.bodies[0]) == request_of("chat_nonstream") | {"messages": history}


def test_a_response_continues_the_one_that_it_names(published):
    app = Tap(Server("responses_stream", "responses_stream_utf8"))
    previous = post(app, "/v1/responses", request_of("responses_stream")).events[0]["response"]["id"]
    post(app, "/v1/responses", request_of("responses_stream") | {"previous_response_id": previous})
    assert [(each.conversation_id, each.turn) for each in published.answers] == [(previous, 1), (previous, 3)]


UNAUTHORIZED = Response(401, {b"content-type": b"application/json"}, b'{"error":"Unauthorized"}')


@pytest.mark.parametrize("response", [recorded("error_400"), recorded("error_in_stream"), UNAUTHORIZED])
def test_errors_reach_the_client_and_nothing_is_published(published, response):
    passed = post(Tap(Server(response, cuts=[7])), CHAT, request_of("error_400"))
    assert (passed.status, passed.events, dict(published)) == (response.status, response.events, {})


@pytest.mark.parametrize("refusal", ["error_400", "error_in_stream"])
def test_a_server_that_refuses_logprobs_is_asked_again_without(published, refusal):
    server = Server(refusal, "chat_stream_no_logprobs", cuts=[7])
    response = post(Tap(server), CHAT, request_of("chat_stream_no_logprobs"))
    assert without(response.events, ADDED) == recorded("chat_stream_no_logprobs").events
    assert [b"logprobs" in body for body in server.bodies] == [True, False]
    assert len(published.answers) == 1


def test_a_responses_stream_that_raises_its_refusal_after_it_opened_is_asked_again(published):
    server, whole = Server("responses_stream"), recorded("responses_stream")

    async def refusing(scope, receive, send):
        async def until_generation(event):
            if b"output_item.added" in event.get("body", b"") and len(server.bodies) == 1:
                raise ValueError("Requested sample logprobs of 5, which is greater than max allowed: 0")
            await send(event)

        server.cuts = [whole.body.index(b"event: response.output_item.added")]
        await server(scope, receive, until_generation)

    assert without(post(Tap(refusing), "/v1/responses", unasked("responses_stream")).events, ADDED) == whole.events
    assert ([b"logprobs" in body for body in server.bodies], len(published.answers)) == ([True, False], 1)


def test_keys_and_roles_of_the_callers_own_cost_no_verdict(published):
    history = [{"role": "document", "content": "Paris."}, user("Capital?", timestamp="10:42 AM", model=["a"])]
    post(Tap(Server("chat_nonstream")), CHAT, request_of("chat_nonstream") | {"messages": history})
    assert [each.content for each in published["messages"][0].messages[:2]] == ["Paris.", "Capital?"]


@pytest.mark.parametrize("body", [b"{oops", b"[]", b"[" * 100_000, b" " * tap.LARGEST_BODY + b"{}"], ids=len)
def test_a_body_that_it_cannot_read_goes_through_untouched(body):
    server = Server("error_400")
    assert (post(Tap(server), CHAT, body).body, server.bodies) == (recorded("error_400").body, [body])


def test_an_untapped_request_still_loses_its_attachments():
    server = Server("completions_nonstream")
    post(Tap(server), "/v1/completions", {"prompt": "a", "echo": True, "doubtline": {"context": ["secret"]}})
    assert json.loads(server.bodies[0]) == {"prompt": "a", "echo": True}


ANYTHING = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["role", "text", "a"]), inner),
    max_leaves=4,
)


def test_no_request_or_event_can_break_the_chat():
    names = st.sampled_from(["messages", "n", "stream", "input", "session_id"])
    attached = st.dictionaries(st.sampled_from(["conversation_id", "context", "labels"]), ANYTHING)
    event = ANYTHING | st.dictionaries(st.sampled_from(["choices", "response", "id", "type"]), ANYTHING)

    @given(st.dictionaries(names, ANYTHING, max_size=2), attached, event, st.sampled_from(ANSWERED))
    def check(fields, extras, odd, case):
        response = recorded(case)
        if case.endswith("stream") and "non" not in case:
            response.body = b"data: %b\n\n%b" % (json.dumps(odd).encode(), response.body)
        passed = post(Tap(Server(response)), path_of(case), request_of(case) | fields | {"doubtline": extras})
        assert without(passed.events, ADDED) == response.events
        hidden = post(Tap(Server(recorded(case))), path_of(case), unasked(case) | fields | {"doubtline": extras})
        assert not any(found(hidden.events, "logprobs"))

    check()


def test_bad_attachments_cost_only_themselves(published):
    attached = {"conversation_id": "x" * 300, "context": 5, "labels": {"a": "b" * 9000}}
    response = post(Tap(Server("chat_stream")), CHAT, unasked("chat_stream") | {"doubtline": attached})
    assert not any(found(response.events, "logprobs"))
    [answer] = published.answers
    assert (answer.content, answer.context, answer.labels) == (texts("chat_stream")[0], None, {})


def test_half_an_answer_is_published_when_the_client_leaves(published):
    async def cut_off(scope, receive, send):
        async def fail_late(event):
            if event.get("body") and b"Paris." not in event["body"] and b'"stop"' in event["body"]:
                raise ConnectionResetError
            await send(event)

        await Server("chat_stream", cuts=[2000])(scope, receive, fail_late)

    with pytest.raises(ConnectionResetError):
        post(Tap(cut_off), CHAT, request_of("chat_stream"))
    assert [each.content for each in published.answers] == ["The capital of"]


def test_switched_off_it_changes_nothing(monkeypatch, published):
    monkeypatch.delenv("VLLM_ENABLE_HALLUCINATION_DETECTION")
    assert post(Tap(Server("chat_stream")), CHAT, unasked("chat_stream")) == recorded("chat_stream")
    assert not dict(published)


def test_a_bad_setting_is_named_and_the_default_is_used(monkeypatch, caplog):
    monkeypatch.setenv("VLLM_HALLUCINATION_DETECTION_WINDOW_SIZE", "0")
    events = post(Tap(Server("chat_stream")), CHAT, unasked("chat_stream")).events
    assert found(events, "window_size") == [50]
    assert "VLLM_HALLUCINATION_DETECTION_WINDOW_SIZE must be" in caplog.text


def test_it_imports_neither_faust_nor_the_models_runtime():
    script = "import sys, doubtline.connectors.vllm; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    assert "kafka" in loaded
    assert not loaded & {"faust", "aiokafka", "onnx", "onnxruntime", "rocksdict", "tokenizers"}


def test_its_warnings_are_heard_under_a_root_logger_that_takes_only_errors(monkeypatch):
    monkeypatch.delenv("VLLM_ENABLE_HALLUCINATION_DETECTION")
    script = "import logging; logging.root.setLevel('ERROR'); from doubtline.connectors.vllm import Tap; Tap(None)"
    assert "tap is off" in subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stderr
