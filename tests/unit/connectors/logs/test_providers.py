"""Bedrock's logs, providers' citations and server tools, and streams that were logged."""

import base64
import gzip
import json

import pytest

from doubtline.connectors.logs import Logs
from helpers.logged import ANSWER, QUESTION, answers, completion, faults, invocation, lines, read, span, texts
from helpers.talk import ROOT, bot, user

PASSAGE = "Order 71 has a total of $30. It ships on Monday."
QUOTE = "Order 71 has a total of $30."
HALVES = ANSWER[:9], ANSWER[9:]
ASKED = {"messages": [user([{"text": QUESTION}])]}


def converse(*blocks):
    return {"output": {"message": bot(list(blocks))}, "stopReason": "end_turn"}


@pytest.mark.parametrize(
    ("request_body", "response_body"),
    [
        (ASKED, converse({"reasoningContent": {"reasoningText": {"text": "Hmm."}}}, {"text": ANSWER})),
        (json.dumps(ASKED), json.dumps(converse({"text": ANSWER}))),
        (ASKED, [{"contentBlockDelta": {"delta": {"text": v}, "contentBlockIndex": k}} for k, v in enumerate(HALVES)]),
        (ASKED, {"type": "message", "content": [{"type": "text", "text": ANSWER}], "stop_reason": "end_turn"}),
        (
            ASKED,
            [
                {"type": "message_start", "message": {"id": "msg_1"}},
                {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
                *({"type": "content_block_delta", "index": 0, "delta": {"text": each}} for each in HALVES),
            ],
        ),
        (ASKED, completion(bot(ANSWER))),
        ({"prompt": QUESTION}, [{"completion": each} for each in HALVES]),
        ({"prompt": QUESTION}, {"generation": ANSWER, "stop_reason": "stop"}),
        ({"prompt": QUESTION}, {"outputs": [{"text": ANSWER}]}),
        ({"prompt": QUESTION}, {"generations": [{"text": ANSWER}]}),
        ({"inputText": QUESTION}, {"results": [{"outputText": ANSWER}]}),
        ({"inputText": QUESTION}, [{"outputText": each} for each in HALVES]),
        ({"message": QUESTION}, {"text": ANSWER, "finish_reason": "COMPLETE"}),
    ],
)
def test_each_models_body_in_an_invocation_log(tmp_path, request_body, response_body):
    [conversation] = read(tmp_path, lines(invocation(request_body, response_body)))
    assert [(each.content, each.attachments) for each in conversation.messages] == [(QUESTION, 0), (ANSWER, 0)]


def test_a_streamed_tool_call_and_the_tools_on_offer(tmp_path):
    events = [
        {"contentBlockStart": {"start": {"toolUse": {"toolUseId": "k", "name": "track"}}, "contentBlockIndex": 0}},
        *({"contentBlockDelta": {"delta": {"toolUse": {"input": v}}, "contentBlockIndex": 0}} for v in ('{"a"', ":1}")),
    ]
    tools = {"toolConfig": {"tools": [{"toolSpec": {"name": "track"}}, {"cachePoint": {"type": "default"}}]}}
    [answer] = answers(read(tmp_path, lines(invocation(ASKED | tools, events))))
    assert (answer.tool_calls[0].arguments, answer.offered_tools) == ('{"a": 1}', ("track",))


RECORD = json.dumps(invocation(ASKED, converse({"text": ANSWER})))


@pytest.mark.parametrize(
    "log",
    [
        json.dumps({"events": [{"timestamp": 1, "message": RECORD}], "nextToken": "n"}),
        json.dumps({"messageType": "DATA_MESSAGE", "logEvents": [{"id": "1", "message": RECORD}]}),
        json.dumps([{"@timestamp": "2026-03-14 09:30:00.000", "@message": json.loads(RECORD)}]),
        '@timestamp,@message\n2026-03-14,"{}"\n'.format(RECORD.replace('"', '""')),
        f"2026-03-14T09:30:00.000Z {RECORD}\n",
    ],
)
def test_the_ways_out_of_cloudwatch(tmp_path, log):
    assert answers(read(tmp_path, log)) == answers(read(tmp_path, RECORD))


def test_a_prompt_that_bedrock_stored_apart_is_joined_or_else_missed(tmp_path):
    name = "f3ae32b1-ae22-48f1-ba9c-d8075737f52a_input.json.gz"
    row = json.loads(RECORD) | {"input": {"inputBodyS3Path": f"s3://bucket/data/{name}"}}
    assert [(each.turn, each.incomplete) for each in answers(read(tmp_path, lines(row)))] == [(0, True)]
    (tmp_path / name).write_bytes(gzip.compress(json.dumps(ASKED).encode()))
    assert [(each.turn, each.incomplete) for each in answers(list(Logs([tmp_path])))] == [(1, False)]


def test_invocations_with_no_text_are_counted_and_an_unknown_body_is_an_error(tmp_path):
    rows = invocation({}, {"embedding": [1]}), invocation(None, None), json.loads(RECORD) | {"errorCode": "Throttling"}
    records = read(tmp_path, lines(*rows, invocation(ASKED, {"said": ANSWER})))
    assert (texts(records), ["log:4" in each for each in faults(records)]) == ([], [True])


CITED = converse(
    {"text": HALVES[0]},
    {"citationsContent": {"content": [{"text": HALVES[1]}], "citations": [{"sourceContent": [{"text": QUOTE}]}]}},
)


def with_block(block):
    return {"messages": [user([block, {"text": QUESTION}])]}


def gemini(metadata):
    return {"candidates": [{"content": {"parts": [{"text": ANSWER}]}, **metadata}], "responseId": "g"}


@pytest.mark.parametrize(
    ("request_body", "response_body", "passage", "incomplete"),
    [
        (with_block({"document": {"source": {"text": PASSAGE}}}), CITED, PASSAGE, False),
        (with_block({"document": {"source": {"content": [{"text": PASSAGE}]}}}), CITED, PASSAGE, False),
        (
            with_block(
                {"document": {"format": "txt", "source": {"bytes": base64.b64encode(PASSAGE.encode()).decode()}}}
            ),
            *(CITED, PASSAGE, False),
        ),
        (with_block({"searchResult": {"content": [{"text": PASSAGE}]}}), CITED, PASSAGE, False),
        (
            with_block({"guardContent": {"text": {"text": PASSAGE, "qualifiers": ["grounding_source"]}}}),
            CITED,
            PASSAGE,
            False,
        ),
        (with_block({"document": {"format": "pdf", "source": {"bytes": "JVBERg=="}}}), CITED, QUOTE, True),
        (
            {"input": {"text": QUESTION}},
            {"sessionId": "s", "output": {"text": ANSWER}}
            | {"citations": [{"retrievedReferences": [{"content": {"text": QUOTE}}]}]},
            *(QUOTE, True),
        ),
        (
            ASKED,
            gemini({"groundingMetadata": {"groundingChunks": [{"retrievedContext": {"text": QUOTE}}]}}),
            QUOTE,
            True,
        ),
        (
            {"contents": QUESTION},
            gemini({"grounding_metadata": {"grounding_chunks": [{"web": None, "retrieved_context": {"text": QUOTE}}]}}),
            *(QUOTE, True),
        ),
        (
            ASKED,
            completion(bot(ANSWER, context={"citations": [{"content": PASSAGE}], "intent": '["q"]'})),
            PASSAGE,
            False,
        ),
        (
            ASKED,
            {
                "choices": [
                    {
                        "messages": [
                            {"role": "tool", "content": json.dumps({"citations": [{"content": PASSAGE}]})},
                            bot(ANSWER),
                        ]
                    }
                ]
            },
            *(PASSAGE, False),
        ),
        (ASKED | {"documents": [{"text": PASSAGE}]}, completion(bot(ANSWER)), PASSAGE, False),
        (ASKED | {"extra_body": {"documents": [{"text": PASSAGE}]}}, completion(bot(ANSWER)), PASSAGE, False),
    ],
)
def test_a_quote_is_incomplete_evidence_and_a_whole_passage_is_not(
    tmp_path, request_body, response_body, passage, incomplete
):
    [conversation] = read(tmp_path, lines({"request": request_body, "response": response_body}))
    question, answer = conversation.messages
    assert (question.content, answer.content) == (QUESTION, ANSWER)
    assert ([each.text for each in answer.context], answer.incomplete) == ([passage], incomplete)


def test_a_quote_that_is_not_text_is_a_named_error(tmp_path):
    row = gemini({"groundingMetadata": {"groundingChunks": [{"retrievedContext": {"text": 5}}]}})
    assert "a cited passage's text is a number" in faults(read(tmp_path, lines(row)))[0]


def test_geminis_web_search_is_unseen_evidence_and_its_supports_are_none(tmp_path):
    metadata = {
        "webSearchQueries": ["order 71"],
        "groundingChunks": [{"web": {"uri": "https://a.test", "title": "a.test"}}],
        "groundingSupports": [{"segment": {"text": ANSWER}, "groundingChunkIndices": [0]}],
    }
    records = read(tmp_path, lines({"request": ASKED, "response": gemini({"groundingMetadata": metadata})}))
    *_, result, answer = records[0].messages
    assert (answers(records), answer.context, answer.response_id) == ([answer], None, "g")
    assert (result.attachments, result.incomplete) == (1, True)


def test_a_converse_conversation_keeps_its_system_prompt_and_cited_text(tmp_path):
    row = with_block({"document": {"source": {"text": PASSAGE}}}) | {"system": [{"text": "Help."}, {"cachePoint": {}}]}
    row["messages"].append(CITED["output"]["message"])
    [conversation] = read(tmp_path, lines(row))
    assert [each.content for each in conversation.messages] == ["Help.", QUESTION, ANSWER]


def server_parts(name, **returned):
    return [
        {"type": "server_tool_call", "id": "s", "name": name, "server_tool_call": {"type": name, "query": "71"}},
        {"type": "server_tool_call_response", "id": "s", "server_tool_call_response": {"type": name, **returned}},
    ]


@pytest.mark.parametrize("are_apart", [False, True])
@pytest.mark.parametrize(
    ("parts", "is_seen", "incomplete"),
    [
        (server_parts("code_interpreter", outputs=[{"type": "logs", "logs": PASSAGE}]), True, False),
        (server_parts("file_search", results=[{"text": PASSAGE}]), True, False),
        (server_parts("web_search", content=[{"title": PASSAGE, "encrypted_content": "EqgfCio"}]), True, True),
        (server_parts("file_search", status="completed"), False, True),
        (server_parts("file_search")[:1], False, True),
        ([{"executableCode": {"code": "f()"}}, {"codeExecutionResult": {"output": PASSAGE}}], True, False),
    ],
)
def test_a_server_tool_is_evidence_and_gets_no_verdict(tmp_path, parts, is_seen, incomplete, are_apart):
    parts = [*parts, {"type": "text", "content": ANSWER}]
    said = [{"role": "assistant", "parts": each} for each in ([[each] for each in parts] if are_apart else [parts])]
    records = read(tmp_path, lines(span({"prompt": QUESTION, "output.messages": said})))
    _, call, result, answer = records[0].messages
    assert (answers(records), answer.content, answer.attachments, len(call.tool_calls)) == ([answer], ANSWER, 0, 1)
    assert (PASSAGE in result.content, result.incomplete, "EqgfCio" in result.content) == (is_seen, incomplete, False)


@pytest.mark.parametrize("name", ["chat_stream", "chat_stream_tool_call", "responses_stream"])
def test_a_stream_from_vllm_reads_the_same_as_text_and_as_a_list(tmp_path, name):
    sent = (ROOT / "tests" / "fixtures" / "vllm" / f"{name}.sse").read_text()
    events = [json.loads(each.removeprefix("data: ")) for each in sent.splitlines() if each.startswith("data: {")]
    [answer], [same] = (answers(read(tmp_path, lines({"request": ASKED, "response": each}))) for each in (sent, events))
    assert (answer, bool(answer.content or answer.tool_calls), bool(answer.logprobs)) == (same, True, True)


@pytest.mark.parametrize(
    "events",
    [
        [{"candidates": [{"content": {"parts": [{"text": each}]}}]} for each in HALVES],
        [{"model": "m", "done": False, "message": bot(each)} for each in HALVES],
        [{"messageStart": {}}, *({"contentBlockDelta": {"delta": {"text": each}}} for each in HALVES)],
    ],
    ids=["Gemini", "Ollama", "Converse"],
)
def test_other_apis_streams(tmp_path, events):
    assert texts(read(tmp_path, lines({"request": ASKED, "response": events}))) == [ANSWER]


def test_vllms_documents_beside_a_whole_conversation(tmp_path):
    [answer] = answers(
        read(tmp_path, lines({"messages": [user(QUESTION), bot(ANSWER)], "documents": [{"text": QUOTE}]}))
    )
    assert answer.context[0].text == QUOTE
