"""What the tap makes of reasoning, of routes that it cannot read, and of its variables."""

import json
import logging
import math
import sys
from types import SimpleNamespace

import pytest
from prometheus_client import REGISTRY

from doubtline.connectors.vllm import Tap, tap, variables
from doubtline.schemas.state import Windows
from doubtline.streams.steps import token_risk
from helpers.guarding import message_events, tokens
from helpers.served import Published, Server, post, recorded, request_of, scripted
from helpers.talk import user

CHAT = "/v1/chat/completions"
ASKED = {"model": "m", "messages": [user("How warm is it?")], "stream": True}
GUESS = "Maybe it is 45 or 50 or so, I am not sure at all. " * 3
ANSWER = "It is 72 degrees and sunny in Baltimore today, with a light wind from the west."


@pytest.fixture(autouse=True)
def published(monkeypatch):
    return Published.from_tap(monkeypatch)


def generation(opening, closing, guess=GUESS, sure=0.99):
    """The guess is written with low confidence."""
    pieces = [(opening, 0.99), *((each, 0.05) for each in tokens(guess)), (closing, 0.99)]
    pieces += [(each, sure) for each in tokens(ANSWER)]
    choices = [
        {"delta": {"content": text}, "logprobs": {"content": [{"token": text, "logprob": math.log(chance)}]}}
        for text, chance in pieces
        if text
    ]
    ending = {"delta": {}, "finish_reason": "stop"}
    return scripted([{"id": "r", "model": "m", "choices": [{"index": 0} | each]} for each in (*choices, ending)])


def outcome(app, published, detector):
    """The early warnings, and the confidence that the client is told."""
    published.clear()
    response, state, warnings = post(app, CHAT, ASKED), Windows(), []
    for chunk in published["tokens"]:
        assert published.answers[0].content.startswith("".join(each.text for each in chunk.tokens), chunk.offset)
        state, more = token_risk.step(state, chunk, detector)
        warnings += more
    return len(warnings), response.events[-1]["choices"][0]["sequence_hallucination_info"]["confidence_score"]


@pytest.mark.parametrize(
    ("opening", "closing"),
    [
        ("<think>", "</think>"),
        ("<|channel|>analysis<|message|>", "<|end|><|start|>assistant<|channel|>final<|message|>"),
        ("analysis", "assistantfinal"),
    ],
)
def test_doubt_in_marked_reasoning_raises_no_warning_but_doubt_in_the_answer_does(opening, closing, published, fast):
    app = Tap(Server(generation(opening, closing), generation(opening, closing, sure=0.1)))
    assert [outcome(app, published, fast) for _ in range(2)] == [(0, 0.99), (1, 0.1)]


def test_with_only_a_closing_mark_the_first_answer_shows_what_the_model_does(published, fast):
    app = Tap(Server(*[generation("", "</think>")] * 2, generation("", "</think>", sure=0.1)))
    assert [outcome(app, published, fast) for _ in range(3)] == [(1, 0.99), (0, 0.99), (1, 0.1)]


def test_token_chunks_carry_the_trace(published):
    post(Tap(Server("chat_stream")), CHAT, request_of("chat_stream"), {"traceparent": f"00-{'a' * 32}-{'b' * 16}-01"})
    assert {(each.trace_id, each.span_id) for each in published["tokens"]} == {("a" * 32, "b" * 16)}


def test_anthropic_s_stream_and_sagemaker_s_route_are_followed(published):
    server = Server(stream := scripted(list(message_events(ANSWER))), "chat_stream")
    app = Tap(server)
    assert post(app, "/v1/messages", ASKED).events == stream.events
    post(app, "/invocations", request_of("chat_stream"))
    assert json.loads(server.bodies[0]) == ASKED
    assert [each.content for each in published.answers] == [ANSWER, "The capital of France is Paris."]


def test_a_route_that_it_cannot_read_is_counted_and_logged_once(caplog):
    app, labels = Tap(Server("chat_nonstream")), {"route": "POST /cohere/v2/chat", "generates": "true"}
    with caplog.at_level(logging.WARNING, "doubtline"):
        for path in ("/cohere/v2/chat", "/cohere/v2/chat", "/v1/embeddings"):
            assert post(app, path, {}).body == recorded("chat_nonstream").body
    assert REGISTRY.get_sample_value("doubtline_tap_unread_total", labels) == 2
    assert [("/cohere/v2/chat" in each) for each in caplog.messages] == [True]


def test_the_answer_to_a_request_too_large_to_read_is_still_published(published, monkeypatch):
    monkeypatch.setattr(tap, "LARGEST_BODY", 20)
    server = Server("chat_stream")
    post(Tap(server), CHAT, request_of("chat_stream"))
    asked, answer = published["messages"][0].messages
    assert (asked.incomplete, answer.content) == (True, "The capital of France is Paris.")
    assert json.loads(server.bodies[0]) == request_of("chat_stream")


def test_the_variables_are_registered_with_vllm_and_have_names_of_our_own_too(monkeypatch):
    monkeypatch.setitem(sys.modules, "vllm.envs", envs := SimpleNamespace(environment_variables={}))
    variables.register()
    assert (len(envs.environment_variables), envs.environment_variables[variables.SWITCH]()) == (3, "1")
    monkeypatch.delenv(variables.SWITCH)
    monkeypatch.setenv("DOUBTLINE_ENABLE_HALLUCINATION_DETECTION", "1")
    monkeypatch.setenv("DOUBTLINE_HALLUCINATION_DETECTION_WINDOW_SIZE", "7")
    assert (variables.is_on(), variables.token_settings().window) == (True, 7)
