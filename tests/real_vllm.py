"""Against a real vLLM server. `make vllm` runs this; `make test` does not collect it."""

import os
import subprocess
import urllib.request
from itertools import product
from pathlib import Path

import anthropic
import openai
import pytest

from doubtline.connectors.settings import Detection
from doubtline.schemas.events import Transcript
from helpers.guarding import FALLBACK, ask, ask_claude, client_of, text_in
from helpers.judging import ASK_ALL, DOUBTED
from helpers.live import drain, events, eventually, issued
from helpers.ports import free_port
from helpers.talk import ROOT, bot, types, unchecked, user, verdicts

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTION = "What is the capital of France?"
VENV = Path(os.environ["DOUBTLINE_TEST_VLLM"])
LOCAL = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo"}
LOCAL |= {"VLLM_CPU_KVCACHE_SPACE": "1"}


@pytest.fixture(scope="module", autouse=True)
def installed():
    """Doubtline beside vLLM, which must leave every package that was there as it was."""

    def pip(*arguments):
        command = [ROOT / os.environ["UV"], "pip", *arguments, "--quiet", "--python", VENV]
        return subprocess.check_output(command, text=True, cwd=VENV)

    def others():
        return {each for each in pip("freeze").splitlines() if not each.startswith("doubtline")}

    before = others()
    pip("install", "--reinstall-package", "doubtline", ROOT)
    assert len(before) > 50
    assert before <= others()


@pytest.fixture
def client(request, cluster, tmp_path):
    port, log = free_port(), tmp_path / "vllm.log"
    flags = f"--host 127.0.0.1 --port {port} --max-model-len 4096 --enforce-eager --api-key test-key".split()
    flags += ["--fail-on-environ-validation", *getattr(request, "param", [])]
    # What `vllm serve` runs. The CPU build's own `vllm` command fails, since its package has another name.
    serve = [VENV / "bin" / "python", "-m", "vllm.entrypoints.openai.api_server", "--model", MODEL]
    command = [*serve, *flags, "--middleware", "doubtline.connectors.vllm.Tap"]
    variables = os.environ | LOCAL | {"VLLM_ENABLE_HALLUCINATION_DETECTION": "1"}

    def is_up():
        assert server.poll() is None, log.read_text()[-3000:]
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health", timeout=5).status == 200
        except OSError:
            return False

    with log.open("w") as output, subprocess.Popen(command, env=variables, stdout=output, stderr=output) as server:
        try:
            eventually(is_up, "vLLM start", 900)
            yield openai.OpenAI(base_url=f"http://127.0.0.1:{port}/v1", api_key="test-key", max_retries=0)
        finally:
            server.terminate()
    assert log.read_text().count("Doubtline") == hasattr(request, "param")


def test_every_api_answers_through_the_tap_and_verdicts_arrive(cluster, workers, client):
    workers.start()
    chat = {"model": MODEL, "messages": [user(QUESTION)], "max_tokens": 24, "temperature": 0}
    text = {"model": MODEL, "prompt": "The capital of France is", "max_tokens": 8, "temperature": 0}
    responses = {"model": MODEL, "input": QUESTION, "max_output_tokens": 24, "temperature": 0}
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").chat.completions.create(**chat)
    with pytest.raises(openai.BadRequestError, match="logprobs"):
        client.chat.completions.create(**chat, logprobs=True, top_logprobs=21)

    attached = {"doubtline": {"conversation_id": "mine", "context": [], "labels": {"tenant": "acme"}}}
    plain = client.chat.completions.create(**chat, extra_body=attached)
    assert plain.choices[0].logprobs is None
    assert 0 < plain.choices[0].sequence_hallucination_info["confidence_score"] <= 1
    marked = client.chat.completions.create(**chat, logprobs=True, top_logprobs=2)
    assert all(len(each.top_logprobs) == 2 and each.hallucination_info for each in marked.choices[0].logprobs.content)
    completion, response = client.completions.create(**text), client.responses.create(**responses)
    assert completion.choices[0].logprobs is None
    assert not response.output[0].content[0].logprobs
    said = {
        plain.id: plain.choices[0].message.content,
        marked.id: marked.choices[0].message.content,
        completion.id: completion.choices[0].text,
        response.id: response.output_text,
    }
    wild = list(client.chat.completions.create(**chat | {"temperature": 2, "seed": 1, "max_tokens": 48}, stream=True))
    said[wild[0].id] = "".join(each.choices[0].delta.content or "" for each in wild)
    chunks = list(client.completions.create(**text, stream=True))
    said[chunks[0].id] = "".join(each.choices[0].text for each in chunks)
    assert not any(each.choices[0].logprobs for each in (*wild, *chunks))
    with client.responses.stream(**responses) as stream:
        final = stream.get_final_response()
    said[final.id] = final.output_text
    root = str(client.base_url).removesuffix("v1/")
    claude = anthropic.Anthropic(base_url=root, auth_token="test-key", max_retries=0)
    asked = {"model": MODEL, "messages": [user(QUESTION)], "max_tokens": 24}
    with claude.messages.stream(**asked) as stream:
        without_logprobs = {
            each.id: text_in(each) for each in (stream.get_final_message(), claude.messages.create(**asked))
        }
    said |= without_logprobs
    invoked = client.with_options(base_url=root).post("/invocations", body=chat, cast_to=object)
    said[invoked["id"]] = invoked["choices"][0]["message"]["content"]

    eventually(lambda: len(events(cluster, "messages", Transcript)) >= len(said), "every answer")
    drain(cluster)
    answers = [each.messages[-1] for each in events(cluster, "messages", Transcript)]
    assert {each.message_id.removesuffix(":0"): each.content for each in answers} == said
    verdicts = {(each.message_id.removesuffix(":0"), each.stage): each for each in issued(cluster).values()}
    assert not any("tokens:" in unchecked(verdicts[name, "message"]) for name in said.keys() - without_logprobs)
    assert verdicts[wild[0].id, "token"].revision == 0
    first = verdicts[plain.id, "message"]
    assert (first.conversation_id, first.labels, first.model) == ("mine", {"tenant": "acme"}, MODEL)
    assert "empty_retrieval" in types(first)


@pytest.mark.parametrize("client", [["--max-logprobs", "0"]], indirect=True)
def test_a_server_that_refuses_logprobs_still_answers(cluster, client):
    chat = {"model": MODEL, "messages": [user(QUESTION)], "max_tokens": 12, "temperature": 0}
    responses = {"model": MODEL, "input": QUESTION, "max_output_tokens": 12, "temperature": 0}
    chunks = client.chat.completions.create(**chat, stream=True)
    assert "Paris" in "".join(each.choices[0].delta.content or "" for each in chunks)
    assert "Paris" in client.chat.completions.create(**chat).choices[0].message.content
    assert "Paris" in client.responses.create(**responses).output_text
    with client.responses.stream(**responses) as stream:
        assert "Paris" in stream.get_final_response().output_text
    eventually(lambda: len(events(cluster, "messages", Transcript)) == 4, "every answer")


def test_the_guard_stands_before_a_real_server(client, guards):
    guard = guards.start("--upstream", client.base_url, "--no-fast", guard_budget=300).ready()
    guarded = client_of(guard.url, "test-key").with_options(timeout=600)
    assert [each.id for each in guarded.models.list()] == [MODEL]
    with pytest.raises(openai.AuthenticationError):
        ask(client_of(guard.url, "wrong"), QUESTION, None, model=MODEL)
    paris, lyon = ["The capital of France is Paris."], ["The capital of France is Lyon."]
    for api, stream in product(("chat", "responses"), (False, True)):
        passed, held = (ask(guarded, QUESTION, each, api, stream, model=MODEL) for each in (paris, lyon))
        assert (passed[0], passed[1]["action"]) == (ask(client, QUESTION, None, api, model=MODEL)[0], "passed")
        assert (held[0], held[1]["decision"]) == (FALLBACK, "BLOCK")
    claude = anthropic.Anthropic(base_url=guard.url, auth_token="test-key", max_retries=0, timeout=600)
    for stream, context in product((False, True), (paris, lyon)):
        extra = {"temperature": 0, "doubtline": {"context": context}}
        message, _ = ask_claude(claude, [user(QUESTION)], stream, model=MODEL, extra_body=extra)
        assert (text_in(message) == FALLBACK) == (context is lyon)
    for stream in (False, True):
        text, note = ask(
            guarded, "Concerts in Baltimore:\n1. March 15, 7:30 PM, $45.\n2.", [], "completions", stream, model=MODEL
        )
        assert (text, note["decision"]) == (FALLBACK, "BLOCK")


def test_offline_generate(cluster, tmp_path):
    (tmp_path / "job.py").write_text(f"""
from vllm import LLM, SamplingParams
from doubtline.connectors.producer import Producer
from doubtline.connectors.vllm import publish_outputs

if __name__ == "__main__":
    llm = LLM({MODEL!r}, max_model_len=256, enforce_eager=True)
    with Producer() as producer:
        publish_outputs(producer, llm.generate(["Paris is"], SamplingParams(n=2, max_tokens=8, logprobs=3, seed=1)))
""")
    subprocess.run([VENV / "bin" / "python", "job.py"], cwd=tmp_path, env=os.environ | LOCAL, check=True)
    [transcript] = events(cluster, "messages", Transcript)
    _, first, second = transcript.messages
    assert first.alternatives == (second.content,)
    assert "".join(each.text for each in first.logprobs) == first.content


def test_the_judge_and_its_samples_run_on_a_real_server(client, tmp_path):
    """The model is too small to judge. What counts is that the server takes our schema."""
    (policy := tmp_path / "policy.toml").write_text(ASK_ALL + "alternatives = 2")
    judge = {"judge_url": str(client.base_url), "judge_model": MODEL, "judge_key": "test-key", "judge_timeout": 600}
    detector = Detection.load(policy=policy, **judge).detector()
    for turns in (DOUBTED, (user(QUESTION), bot("The capital of France is Lyon."))):
        first, revised = heard = verdicts(detector, *turns, may_fail=True, is_drawn=True)
        print(revised)
        assert (revised.stage, "HTTP" in unchecked(revised), "took over" in unchecked(revised)) == (
            "judge",
            False,
            False,
        )
        assert "judge" not in unchecked(revised) or revised.risk >= first.risk
        assert verdicts(detector, *turns, may_fail=True, is_drawn=True) == heard
    assert revised.scores.consistency is not None
    assert detector.judge.endpoint._refused == set()
