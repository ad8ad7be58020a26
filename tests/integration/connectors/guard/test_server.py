import gzip
import json
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest

from doubtline.streams.detect import assess
from doubtline.streams.detect.signals import CheckResult
from helpers.guarding import FALLBACK, PAUSE, READING, RIGHT, WEATHER, WRONG, ask, client_of
from helpers.live import eventually
from helpers.ports import free_port
from helpers.talk import bot, last, user

CHAT = {"model": "m", "messages": [user(WEATHER)]}
ROW = {"id": "c1", "messages": [user(WEATHER), bot(WRONG, context=READING)]}
SSE = {"content-type": "text/event-stream"}


def refusal(response):
    error = response.json()["error"]
    assert set(error) == {"message", "type", "param", "code"}
    return response.status_code, error["message"]


@pytest.fixture
def stuck(monkeypatch):
    """No check ends until this is set."""
    may_end, tokens = threading.Event(), assess.CHECKS["tokens"]
    monkeypatch.setitem(assess.CHECKS, "tokens", lambda case: may_end.wait(60) and tokens(case))
    yield may_end
    may_end.set()


def test_check_gives_the_verdict_that_a_replay_gives(guard, fast):
    response = guard(None).http.post("/v1/check", json=ROW)
    verdict, replayed = response.json(), last(fast, *ROW["messages"], id="c1")
    assert [verdict[each] for each in ("conversation_id", "turn", "decision", "risk", "policy")] == [
        "c1", 1, "BLOCK", replayed.risk, replayed.policy
    ]  # fmt: skip
    assert verdict["findings"][0]["evidence"] == [{"source": "context 1", "quote": '"temperature_f": 72'}]
    assert response.headers["x-doubtline-action"] == "fallback"


def test_bad_requests_are_refused_in_openai_s_shape_with_their_cause(guard, upstream):
    served = guard(guard_body_mb=1)
    bodies = {b'{"messages": [': "column 15", b"": "not JSON", b"[]": "JSON object", b'"\xff"': "not UTF-8 at byte 2"}
    bodies |= {
        b"[" * 5000: "nested",
        b'{"messages": [{"role": "assistant"}], "doubtline": {"context": 3}}': "context is a number",
    }
    for path in ("/v1/check", "/v1/chat/completions"):
        for body, cause in bodies.items():
            status, message = refusal(served.http.post(path, content=body))
            assert (status, cause in message) == (400, True), message
        assert refusal(served.http.post(path, content=b" " * 2**21))[0] == 413
        assert refusal(served.http.post(path, content=iter([b" " * 2**19] * 3)))[0] == 413
    rows = {"no assistant message": [user("Hi")], "messages[1].role": [user("Hi"), {}], "10,000": [bot("")] * 10_001}
    for cause, messages in rows.items():
        assert cause in refusal(served.http.post("/v1/check", json={"messages": messages}))[1]
    for slip in ('{"context": []}', [], {"contexts": []}):
        assert "no keys but" in refusal(served.http.post("/v1/chat/completions", json=CHAT | {"doubtline": slip}))[1]
    assert refusal(served.http.get("/v1/check"))[0] == 405
    assert refusal(guard(None).http.post("/v1/chat/completions", json=CHAT))[0] == 404
    assert upstream.requests == []


def test_other_routes_and_upstream_errors_pass_through(guard, upstream):
    served, packed = guard(), gzip.compress(b'{"data": []}')
    upstream.says((200, {"content-encoding": "gzip", "set-cookie": "who=first"}, packed))
    assert served.http.get("/v1/models?after=a%20b").json() == {"data": []}
    served.http.cookies.clear()
    served.http.post("/tokenize", content=b"not json")
    assert [(each.path, each.body, each.headers["cookie"]) for each in upstream.requests] == [
        ("/v1/models?after=a%20b", b"", None),
        ("/tokenize", b"not json", None),
    ]
    upstream.says((429, {"retry-after": "7"}, b'{"error": {"message": "Slow down"}}'))
    with pytest.raises(openai.RateLimitError, match="Slow down") as raised:
        ask(served.openai, WEATHER, READING, stream=True)
    assert raised.value.response.headers["retry-after"] == "7"
    upstream.says((200, SSE, b'data: {"error": {"message": "Out of memory"}}\n\n'))
    with pytest.raises(openai.APIError, match="Out of memory"):
        ask(guard(guard_on_failure="fallback").openai, WEATHER, READING, stream=True)
    assert refusal(guard(f"http://127.0.0.1:{free_port()}/v1").http.get("/v1/models"))[0] == 502


def test_a_stream_that_breaks_off_ends_in_an_error(guard, upstream):
    chunk = {"id": "r", "choices": [{"index": 0, "delta": {"content": "It is sunny. The"}}]}
    upstream.says((200, SSE | {"content-length": "999"}, b"data: %b\n\n" % json.dumps(chunk).encode()))
    for mode in ("observe", "enforce"):
        with pytest.raises(openai.APIError, match="broke off"):
            ask(guard(guard_mode=mode).openai, WEATHER, READING, stream=True)


def test_no_spelling_of_the_path_gets_round_the_check(guard, upstream):
    served = guard()
    upstream.says(WRONG)
    for path in ("/chat/completions", "/v1/chat/completions/", "/v1//chat/%63ompletions", "/v1/x/chat/completions?a=1"):
        assert FALLBACK in served.http.post(path, json=CHAT | {"doubtline": {"context": READING}}).text, path
    assert refusal(served.http.post("/v1/%2e%2e/admin"))[0] == 400


def test_the_caller_s_key_goes_to_the_upstream_alone_and_the_guard_s_own_goes_nowhere(guard, upstream, receiver):
    served = guard(guard_key="ours")
    assert served.http.get("/healthz").json() == {"status": "ok"}
    for path in ("/v1/check", "/v1/chat/completions", "/v1/models", "/metrics"):
        assert refusal(served.http.post(path, json=ROW, headers={"Authorization": "Bearer wrong"}))[0] == 401
    ask(served.openai.with_options(default_headers={"X-Doubtline-Key": "ours"}), WEATHER, READING)
    ask(client_of(served.url, "ours"), WEATHER, READING)
    assert [each.headers["authorization"] for each in upstream.requests] == ["Bearer sk-caller", None]
    assert not any("ours" in str(each.headers) for each in upstream.requests)

    upstream.says((307, {"location": f"{receiver.url}/elsewhere"}, b""))
    assert served.http.post("/v1/chat/completions", json=CHAT, headers={"X-Doubtline-Key": "ours"}).status_code == 307
    with socket.create_connection(("127.0.0.1", served.port)) as raw:
        raw.sendall(f"POST {receiver.url}/v1/x HTTP/1.1\r\nHost: a\r\nX-Doubtline-Key: ours\r\n\r\n".encode())
        assert raw.recv(12) == b"HTTP/1.1 400"
    assert receiver.requests == []


@pytest.mark.parametrize("stream", [False, True])
def test_past_the_budget_an_answer_is_unchecked_or_falls_back(guard, upstream, stuck, stream):
    upstream.says(WRONG)
    lenient = guard(guard_budget=0.2)
    text, note = ask(lenient.openai, WEATHER, READING, stream=stream)
    assert (text, note["action"]) == (WRONG, "unchecked")
    verdict = lenient.http.post("/v1/check", json=ROW).json()
    assert ("0.2 s" in verdict["unchecked"][0]["reason"], verdict["claims"][0]["status"]) == (True, "unchecked")
    strict = guard(guard_budget=0.2, guard_on_failure="fallback", guard_regenerate=2)
    assert (ask(strict.openai, WEATHER, READING, stream=stream)[0], len(upstream.requests)) == (FALLBACK, 2)


def test_a_guard_that_lets_answers_through_unchecked_says_so_in_its_log_and_its_health(
    guard, upstream, monkeypatch, caplog
):
    served, found = guard(), []
    ask(served.openai, WEATHER, READING)
    monkeypatch.setitem(assess.CHECKS, "grounding", lambda case: int(case.text))
    for _ in range(4):
        health = served.http.get("/healthz")
        found.append((health.status_code, health.json()["status"], health.json().get("unchecked")))
        ask(served.openai, WEATHER, READING)
    assert found == [(200, "ok", None), (200, "degraded", 1), (200, "degraded", 2), (503, "failing", 3)]
    [line] = [each for each in caplog.messages if "let it through unchecked" in each]
    assert ("grounding: ValueError" in line, "Baltimore" in line) == (True, False)
    monkeypatch.setattr("doubtline.connectors.guard.health._WINDOW", -1)
    assert served.http.get("/healthz").json() == {"status": "ok"}


def test_work_past_the_deadline_stops_and_stuck_threads_show_in_the_health(guard, upstream, monkeypatch):
    served, may_go_on, later = guard(guard_budget=0.5), threading.Event(), []
    first, *_, final = assess.CHECKS
    monkeypatch.setitem(assess.CHECKS, first, lambda case: may_go_on.wait(60) and CheckResult())
    monkeypatch.setitem(assess.CHECKS, final, later.append)
    eventually(lambda: served.http.post("/v1/check", json=ROW) and served.checker.is_stuck, "every thread stuck")
    monkeypatch.setattr("doubtline.connectors.guard.health._WINDOW", -1)
    assert served.http.get("/healthz").status_code == 503
    may_go_on.set()
    eventually(lambda: served.checker._checks._pending == 0, "the threads free")
    assert (later, served.http.get("/healthz").status_code) == ([], 200)


def test_a_request_past_the_record_limit_gets_a_verdict(guard, upstream):
    upstream.says(WRONG)
    bulk = [each for _ in range(17) for each in (user("Read this log. " + "a1b2c3d4 " * 120_000), bot("Done."))]
    body = CHAT | {"messages": [*bulk, user(WEATHER)], "doubtline": {"context": READING}}
    assert (
        guard(guard_budget=120).http.post("/v1/chat/completions", json=body).json()["doubtline"]["decision"] == "BLOCK"
    )


def test_a_check_that_is_down_or_an_answer_of_no_known_shape_is_never_called_passed(guard, upstream, monkeypatch):
    lenient, strict = guard(), guard(guard_on_failure="fallback")
    monkeypatch.setitem(assess.CHECKS, "grounding", lambda case: 1 / 0)
    assert ask(lenient.openai, WEATHER, READING)[1]["action"] == "unchecked"
    assert ask(strict.openai, WEATHER, READING)[0] == FALLBACK
    for headers, body in (({}, b"<html>"), (SSE, b'data: {"choices": [3]}\n\n')):
        upstream.says((200, headers, body))
        passed = lenient.http.post("/v1/chat/completions", json=CHAT)
        assert (passed.content.startswith(body), passed.headers["x-doubtline-action"]) == (True, "unchecked")
        assert refusal(strict.http.post("/v1/chat/completions", json=CHAT))[0] == 502


def test_too_many_open_requests_get_429_until_there_is_room(guard, upstream):
    served = guard(guard_requests=2)
    upstream.says(RIGHT + PAUSE)
    with ThreadPoolExecutor() as pool:
        waiting = [pool.submit(ask, served.openai, WEATHER, READING) for _ in range(2)]
        eventually(lambda: len(upstream.requests) == 2, "both reach the upstream")
        refused = served.http.post("/v1/check", json=ROW)
        assert (refusal(refused)[0], refused.headers["retry-after"], served.http.get("/healthz").status_code) == (
            429,
            "1",
            200,
        )
        upstream.go_on.set()
        assert [each.result()[0] for each in waiting] == [RIGHT] * 2
    eventually(lambda: served.http.post("/v1/check", json=ROW).is_success, "room again", 10)


def test_a_backlog_of_checks_gets_429_long_before_that(guard, upstream, stuck):
    served = guard(guard_budget=3)
    with ThreadPoolExecutor(100) as pool:
        statuses = list(pool.map(lambda _: served.http.post("/v1/check", json=ROW).status_code, range(100)))
    assert set(statuses) == {200, 429}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--upstream", "localhost:8000"], "base URL"),
        (["--upstream", "http://a:b@127.0.0.1/v1"], "no login"),
        (["--mode", "block"], "observe or enforce"),
        (["--knowledge", "none.db"], "no knowledge store"),
    ],
)
def test_bad_flags_are_named(doubtline, flags, cause):
    result = doubtline("guard", "--fast", "--port", free_port(), *flags)
    assert (result.returncode, cause in result.stderr) == (2, True), result.stderr
