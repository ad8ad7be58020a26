import logging
import socket
import subprocess
import sys
from types import SimpleNamespace

import pytest
from openai.types.chat import ChatCompletion, ChatCompletionChunk

from doubtline.connectors.producer import Producer
from doubtline.connectors.vllm import publish_outputs
from doubtline.schemas.events import Transcript
from helpers.live import events
from helpers.served import recorded
from helpers.talk import bot, user

ASK = user("What is the capital of France?")


def answers(cluster):
    transcripts = events(cluster, "messages", Transcript)
    return [each for transcript in transcripts for each in transcript.messages if each.role == "assistant"]


@pytest.mark.parametrize("role", ["assistant", "Assistant"])
def test_messages_with_context_and_labels(cluster, role):
    said = bot("Lyon.") | {"role": role}
    with Producer() as producer:
        assert producer.publish([ASK, said], conversation_id="c", context=["Paris."], labels={"tenant": "a"})
    [answer] = answers(cluster)
    assert (answer.conversation_id, answer.origin, answer.judged) == ("c", "live", True)
    assert (answer.context[0].text, answer.labels) == ("Paris.", {"tenant": "a"})


def test_the_official_clients_objects_whole_or_streamed(cluster):
    whole = ChatCompletion.model_validate(recorded("chat_nonstream").events[0])
    stream = [ChatCompletionChunk.model_validate(each) for each in recorded("chat_stream_usage").events]
    with Producer() as producer:
        for response in (whole, stream, recorded("responses_stream").events[-1]["response"]):
            producer.publish([ASK], response, conversation_id="c")
    found = answers(cluster)
    assert [each.content for each in found] == ["The capital of France is Paris."] * 3
    assert [each.message_id for each in found[:2]] == [f"{whole.id}:0", f"{stream[0].id}:0"]
    assert all(each.logprobs for each in found)


@pytest.mark.parametrize(
    ("messages", "response", "cause"),
    [
        ([], None, "empty"),
        ([{"content": "Hi"}], None, r"messages\[0\].role"),
        ([ASK], {}, "no answer"),
        ([ASK], 5, "format"),
    ],
)
def test_what_is_no_conversation_is_refused(messages, response, cause):
    with Producer() as producer, pytest.raises(ValueError, match=cause):
        producer.publish(messages, response)


def test_a_forked_child_publishes_its_own_and_not_its_parents(cluster):
    script = """
import os
from doubtline.connectors.producer import Producer
producer = Producer()
producer.publish([{"role": "assistant", "content": "parent"}])
producer.flush()
if os.fork():
    os.wait()
else:
    producer.publish([{"role": "assistant", "content": "child"}])
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=60)
    assert sorted(each.content for each in answers(cluster)) == ["child", "parent"]


def test_offline_outputs(cluster):
    def candidate(text, logprob):
        return SimpleNamespace(decoded_token=text, logprob=logprob)

    logprobs = [{7: candidate("Paris", -0.1), 9: candidate("Lyon", -2.5)}]
    choices = [
        SimpleNamespace(index=index, text=text, token_ids=[token], logprobs=logprobs, finish_reason="stop")
        for index, (text, token) in enumerate([("Paris", 7), ("Lyon", 9)])
    ]
    with Producer() as producer:
        [name] = publish_outputs(producer, [SimpleNamespace(request_id="0", prompt="Capital?", outputs=choices)])
    assert [(a.conversation_id, a.content, a.logprobs[0].logprob, a.alternatives) for a in answers(cluster)] == [
        (name, "Paris", -0.1, ("Lyon",)),
        (name, "Lyon", -2.5, ("Paris",)),
    ]


def test_with_a_broker_that_never_answers_it_buffers_then_drops_counts_and_logs_once(caplog):
    with socket.create_server(("127.0.0.1", 0)) as silent, caplog.at_level(logging.WARNING, "doubtline"):
        producer = Producer(f"127.0.0.1:{silent.getsockname()[1]}", buffer_bytes=20_000)
        taken = [producer.publish([ASK, bot("Paris.")]) for _ in range(200)]
        kept = taken.index(False)
        assert (kept > 10, any(taken[kept:]), producer.dropped) == (True, False, 200 - kept)
        assert caplog.text.count("buffer is full") == 1
        assert not producer.flush(0.1)
        producer.close(0)
    assert producer.dropped == 200 - kept  # the rest are in the spool
