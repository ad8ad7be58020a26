import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import httpx
import pytest
from openai.types.chat import ChatCompletionMessage

from doubtline.connectors.guard import Guard
from doubtline.schemas.events import Verdict
from helpers.guarding import CONCERTS, FALLBACK, INVENTED, READING, RIGHT, WEATHER, WRONG, ask, client_of
from helpers.judging import ASK_ALL, PASSED, faulty
from helpers.live import drain, eventually, issued
from helpers.talk import DATASETS, ROOT, bot, last, rows, types, unchecked, user


def test_check_and_its_async_form_give_a_typed_verdict():
    with Guard(fast=True) as guard:
        verdict = guard.check([user(CONCERTS), ChatCompletionMessage(role="assistant", content=INVENTED)], context=[])
        assert (type(verdict), verdict.decision, types(verdict)) == (Verdict, "BLOCK", {"empty_retrieval"})
        assert (guard.holds(verdict), guard.fallback) == (True, FALLBACK)
        verdict = asyncio.run(guard.acheck([user(WEATHER), bot(RIGHT, context=READING), user("Thanks")]))
        assert (verdict.turn, verdict.decision, guard.holds(verdict)) == (1, "ALLOW", False)
        for wrong in ("text", [user("Hi")], [3]):
            with pytest.raises(ValueError, match="message"):
                guard.check(wrong)


def test_threads_that_share_the_model_get_the_verdicts_of_a_replay(full):
    cases = [row["messages"] for row in rows(DATASETS / "agent-cases.jsonl")[:8]]
    cases += [[user(WEATHER), bot(each, context=READING)] for each in (RIGHT, WRONG)]
    with Guard(budget=300) as guard, ThreadPoolExecutor(6) as pool:
        for turns, verdict in zip(cases, pool.map(guard.check, cases), strict=True):
            replayed = last(full, *turns)
            assert (verdict.risk, verdict.findings, verdict.claims) == (
                replayed.risk,
                replayed.findings,
                replayed.claims,
            )


def test_a_conversation_s_context_is_remembered_for_its_caller_alone():
    guard, turns = Guard(fast=True), [user(WEATHER), bot("Here is the weather.")]
    guard.check(turns, context=READING, conversation_id="c1", caller="ana")
    turns += [user("How warm?"), bot("The temperature is 45°F.")]
    found = [guard.check(turns, conversation_id="c1", caller=each) for each in ("bob", "ana")]
    assert [each.decision != "ALLOW" for each in found] == [False, True]
    assert ("72" in repr(found[0].findings), found[0].id == found[1].id) == (False, False)


def test_the_judge_is_heard_within_the_budget(endpoint, tmp_path):
    (policy := tmp_path / "policy.toml").write_text(ASK_ALL)
    endpoint.say = faulty()
    guard = Guard(fast=True, policy=policy, hold_on="review", budget=60)
    verdict = guard.check(PASSED)
    assert (verdict.stage, "ignored_exception" in types(verdict), guard.holds(verdict)) == ("judge", True, True)

    may_answer = threading.Event()
    endpoint.say = lambda _: may_answer.wait(60) and faulty()
    verdict = Guard(fast=True, policy=policy, budget=2).check(PASSED, conversation_id="not cached")
    may_answer.set()
    assert "judge: the check failed: it took longer" in unchecked(verdict)
    assert verdict.claims[0].status == "supported"


def test_the_feed_shows_what_was_held_back_and_a_dismissal_reaches_the_guard(
    cluster, guards, feeds, workers, upstream, doubtline
):
    guard, feed = guards.start("--upstream", upstream.url), feeds.start()
    workers.start()
    upstream.says(WRONG)
    _, note = ask(client_of(guard.ready().url), WEATHER, READING, conversation_id="c1", labels={"tenant": "acme"})
    url = f"{feed.ready().url}/api/verdicts"
    [item] = eventually(lambda: httpx.get(url, params={"label": "guard=held"}).json()["items"], "it in the feed")
    assert (item["id"], item["conversation_id"], item["origin"]) == (note["verdict_id"], "c1", "live")
    assert eventually(lambda: httpx.get(f"{url}/{item['id']}").json()["answer"], "its text")["text"] == WRONG
    drain(cluster)
    assert list(issued(cluster)) == [item["id"]], "no worker judges it again"
    assert "BLOCK  c1" in doubtline("replay", "--from-kafka", "--fast").stdout

    def bias():
        turns = [user(WEATHER), bot(FALLBACK), user("Oh."), bot("Sorry.")]
        row = {"id": "c1", "labels": {"tenant": "acme"}, "messages": turns}
        response = httpx.post(f"{guard.url}/v1/check", json=row, headers={"Authorization": "Bearer sk-caller"})
        return response.json()["emotion"]["bias"]

    assert bias() < 0
    httpx.post(f"{url}/{item['id']}/review", json={"outcome": "dismissed"}).raise_for_status()
    eventually(lambda: bias() == 0, "the embarrassment taken back")


def test_the_example_rail_runs_in_nemo_guardrails(upstream, monkeypatch):
    for name in ("NEMO_GUARDRAILS_NO_USAGE_STATS", "DOUBTLINE_FAST", "OPENAI_API_KEY"):
        monkeypatch.setenv(name, "1")
    from nemoguardrails import LLMRails, RailsConfig

    config = RailsConfig.from_path(str(ROOT / "ops" / "nemo"))
    config.models[0].parameters["base_url"] = upstream.url
    rails = LLMRails(config)

    def reply(question, answer, *earlier, **given):
        upstream.says(answer)
        return rails.generate(messages=[*earlier, {"role": "context", "content": given}, user(question)])["content"]

    assert reply(CONCERTS, INVENTED, relevant_chunks="") == FALLBACK
    assert reply(WEATHER, RIGHT, relevant_chunks=READING[0]) == RIGHT
    assert reply(WEATHER, WRONG, relevant_chunks=READING[0]) == FALLBACK
    assert reply(WEATHER, WRONG, doubtline={"context": READING, "conversation_id": "c1"}) == FALLBACK
    assert reply("When was Waterloo?", dated := "It was on 18 June 1815.") == dated, "no search is not an empty one"
