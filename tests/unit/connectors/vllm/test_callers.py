"""With no state key, a reader of the topic must not be able to guess a short API key quickly."""

import threading

import pytest

from doubtline.connectors.llm.metadata import caller_digest
from doubtline.connectors.vllm import Tap, callers
from helpers.served import Published, Server, post, request_of


@pytest.fixture
def published(monkeypatch):
    return Published.from_tap(monkeypatch)


def ask(app, key, conversation_id="c"):
    headers = {"authorization": f"Bearer {key}", "x-conversation-id": conversation_id}
    assert post(app, "/v1/chat/completions", request_of("chat_nonstream"), headers).status == 200


def test_a_short_key_gets_the_same_slow_digest_from_every_tap(published):
    for app in (Tap(Server("chat_nonstream")), Tap(Server("chat_nonstream"))):
        ask(app, "sk-1234")
        app.flush()
    quick = caller_digest(b"sk-1234", b"")
    found = {message.caller for transcript in published["messages"] for message in transcript.messages}
    assert found == {callers.slow_digest(quick)} != {quick}


@pytest.mark.parametrize(("key", "state_key"), [("k" * 32, ""), ("sk-1234", "a secret")])
def test_a_long_key_or_a_state_key_needs_no_slow_digest(published, monkeypatch, key, state_key):
    monkeypatch.setenv("DOUBTLINE_STATE_KEY", state_key)
    ask(Tap(Server("chat_nonstream")), key)
    assert published.answers[0].caller == caller_digest(key.encode(), state_key.encode())


def test_no_chat_waits_for_the_digest_and_a_flood_of_keys_loses_and_reveals_nothing(published, monkeypatch):
    may_finish, hashed = threading.Event(), []

    def held_up(caller):
        hashed.append(caller)
        assert may_finish.wait(10)
        return f"slow {len(hashed)}"

    monkeypatch.setattr(callers, "slow_digest", held_up)
    monkeypatch.setattr(callers, "_MOST_WAITING", 3)
    app = Tap(Server("chat_nonstream"))
    for number, key in enumerate("abac"):
        ask(app, key, f"c{number}")
    [overflow] = published.answers
    assert overflow.caller not in (None, caller_digest(b"c", b""))
    may_finish.set()
    app.flush()
    ask(app, "a", "c4")
    rest = [(each.conversation_id, each.caller) for each in published.answers[1:]]
    assert rest == [("c0", "slow 1"), ("c1", "slow 2"), ("c2", "slow 1"), ("c4", "slow 1")]
