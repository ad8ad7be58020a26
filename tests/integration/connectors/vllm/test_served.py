"""The whole path, from the official client through the tap to a verdict."""

from contextlib import contextmanager

import openai
import pytest

from doubtline.connectors.vllm import Tap
from helpers.live import eventually, issued
from helpers.served import Server, listening
from helpers.talk import types, user

ASK = {"model": "any", "messages": [user("What is the capital of France?")]}


@pytest.fixture
def serve(monkeypatch):
    monkeypatch.setenv("VLLM_ENABLE_HALLUCINATION_DETECTION", "1")

    @contextmanager
    def run(*cases):
        with listening(Tap(Server(*cases, cuts=[300, 1001]))) as url:
            yield openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0, timeout=30)

    return run


def test_an_early_warning_and_a_verdict_arrive(cluster, workers, serve):
    workers.start()
    with serve("chat_stream_high_temp", "chat_nonstream") as client:
        chunks = list(client.chat.completions.create(**ASK, stream=True))
        whole = client.chat.completions.create(**ASK, extra_body={"doubtline": {"context": []}})
    assert whole.choices[0].logprobs is None
    assert whole.choices[0].sequence_hallucination_info["confidence_score"] > 0.8
    eventually(lambda: len(issued(cluster)) == 3, "three verdicts")
    by_name = {(each.message_id, each.stage): each for each in issued(cluster).values()}
    assert [by_name[f"{chunks[0].id}:0", stage].revision for stage in ("token", "message")] == [0, 1]
    assert "empty_retrieval" in types(by_name[f"{whole.id}:0", "message"])


def test_the_chat_goes_on_with_no_broker(serve):
    with serve("chat_stream") as client:
        for _ in range(20):
            chunks = client.chat.completions.create(**ASK, stream=True)
            assert "".join(each.choices[0].delta.content or "" for each in chunks) == "The capital of France is Paris."
