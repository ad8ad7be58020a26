"""LangSmith and OpenInference, and the ids and tools that any log gives its answers.

`fixtures/traces` was recorded with langsmith 0.18 and OpenInference's instrumentors for LangChain and OpenAI, from
scripted models. Each answer gives a trail another wrong length, from 19 km up, against a passage that says 7 km.
"""

import gzip
import json
import re

import pandas
import pytest

from doubtline.connectors.logs import Logs
from doubtline.streams.engines.embedded.engine import verdicts_of
from helpers.logged import (
    ANSWER,
    CHAT,
    ISO,
    QUESTION,
    RESULT,
    SAMPLES,
    answers,
    faults,
    lines,
    observation,
    pair,
    read,
    span,
)
from helpers.talk import ROOT, bot, user

FIXTURES = ROOT / "tests" / "fixtures"
TOOLS = [{"type": "function", "function": {"name": "track"}}]


def flagged(records, detector):
    assert not faults(records)
    verdicts = (verdict for each in records for verdict in verdicts_of(each.messages, detector))
    keys = {each.message_id for each in verdicts if each.decision != "ALLOW"}
    return [each.content for each in answers(records) if each.message_id in keys]


@pytest.mark.parametrize("path", sorted((FIXTURES / "shapes").iterdir()), ids=lambda path: path.name)
def test_each_tools_sample_has_its_one_wrong_answer_flagged(either, path):
    wrong = [re.search(r"19 km|\$499|$", each)[0] for each in flagged(list(Logs([path])), either)]
    assert wrong in ([[]] if path.stem == "litellm-truncated" else [["19 km"], ["$499"]])


@pytest.mark.parametrize(("name", "count"), [("langsmith.jsonl.gz", 10), ("openinference.json.gz", 8)])
def test_what_the_real_tracers_write(fast, name, count):
    records = list(Logs([FIXTURES / "traces" / name]))
    assert flagged(records, fast) == [f"The Ravel Hill trail is {19 + n} km long." for n in range(count)]
    found = answers(records)
    assert len({(each.trace_id, each.span_id) for each in found if each.trace_id and each.span_id}) == count + 2
    assert [(each.conversation_id, each.offered_tools, each.response_id) for each in found[2:5]] == [
        ("llm", None, None),
        ("tools", ("search",), None),
        ("tools", ("search",), "chatcmpl-9"),
    ]
    assert not any(each.incomplete for record in records for each in record.messages)


def rows_of(path):
    data = path.read_bytes()
    return [json.loads(each) for each in (gzip.decompress(data) if path.suffix == ".gz" else data).splitlines()]


def with_json_cells(frame):
    return frame.map(lambda each: json.dumps(each) if isinstance(each, dict | list) else each)


SAVED = {
    "csv": lambda frame: frame.to_csv(index=False),
    "csv of JSON": lambda frame: with_json_cells(frame).to_csv(index=False),
    "parquet of JSON": lambda frame: with_json_cells(frame).to_parquet(),
    "columns": lambda frame: frame.to_json(),
    "children first": lambda frame: frame[::-1].to_json(orient="records", lines=True),
}


@pytest.mark.parametrize("save", SAVED)
@pytest.mark.parametrize("name", ["traces/langsmith.jsonl.gz", "shapes/phoenix.jsonl"])
def test_traces_that_went_through_pandas(tmp_path, name, save):
    rows = rows_of(FIXTURES / name)
    assert set(map(repr, answers(read(tmp_path, SAVED[save](pandas.DataFrame(rows)))))) == set(
        map(repr, answers(read(tmp_path, lines(*rows))))
    )


def test_phoenixs_own_data_frame_in_parquet(tmp_path):
    rows = rows_of(FIXTURES / "shapes" / "phoenix.jsonl")
    frame = pandas.DataFrame(rows).set_index("context.span_id", drop=False).rename_axis("span")
    frame["start_time"] = pandas.to_datetime(frame["start_time"])
    assert answers(read(tmp_path, frame.to_parquet())) == answers(read(tmp_path, lines(*rows)))


def run(name, kind, inputs, outputs, **more):
    return {"id": name, "run_type": kind, "start_time": ISO, "inputs": inputs, "outputs": outputs, **more}


def test_langsmiths_project_is_no_conversation_and_child_runs_are_read(tmp_path):
    children = [
        run("c", "llm", {"messages": [user(QUESTION)]}, bot(ANSWER)),
        run("d", "retriever", {}, {"documents": [{"page_content": RESULT}]}),
        run("e", "llm", {"messages": [user(QUESTION)]}, None, error="Timeout"),
    ]
    rows = [
        run("a", "chain", {"question": QUESTION}, {"answer": "Twice."}, session_id="project", child_runs=children),
        run("b", "chain", {"query": QUESTION}, {"result": ANSWER, "source_documents": [RESULT]}, session_id="project"),
    ]
    found = answers(read(tmp_path, lines(*rows)))
    assert [(each.conversation_id, each.span_id, each.content, each.context[0].text) for each in found] == [
        ("a", "c", ANSWER, RESULT),
        ("b", "b", ANSWER, RESULT),
    ]


def phoenix(kind, second, attributes):
    when = f"2026-03-14T09:30:{second:02}Z"
    return {"context": {"trace_id": "t"}, "span_kind": kind, "start_time": when, "attributes": attributes}


def test_a_reranker_replaces_what_nested_retrievers_found(tmp_path):
    documents = [{"document": {"content": each}} for each in ("A.", "B.")]
    retrieved = [phoenix("RETRIEVER", n, {"retrieval": {"documents": documents}}) for n in (1, 2)]
    reranked = phoenix("RERANKER", 3, {"reranker": {"output_documents": documents[1:]}})
    said = phoenix("LLM", 4, {"llm": {"output_messages": [{"message": bot(ANSWER)}]}})
    for rows, expected in (([*retrieved, said], ["A.", "B."]), ([*retrieved, reranked, said], ["B."])):
        [answer] = answers(read(tmp_path, lines(*rows)))
        assert [each.text for each in answer.context] == expected


def test_openinferences_flat_messages_with_tools(tmp_path):
    answer = answers(read(tmp_path, lines(*SAMPLES["openinference"])))[-1]
    assert (answer.content, answer.offered_tools) == (ANSWER, ("track",))


TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
SPOKEN = {"prompt": QUESTION, "completion": ANSWER, "response.id": "r1", "tool.definitions": TOOLS}
ASKED = {"messages": [user(QUESTION)], "tools": TOOLS}
REPLY = pair(user(QUESTION), bot(ANSWER))["response"]


@pytest.mark.parametrize(
    ("row", "span_id"),
    [
        (span(SPOKEN, trace=TRACE, spanId=SPAN), SPAN),
        (span(SPOKEN, trace="CvdlGRbNQ92ESOshHIAxnA==", spanId="t61rcWkgMzE="), SPAN),
        (span(SPOKEN, trace=None, context={"trace_id": f"0x{TRACE}", "span_id": f"0x{SPAN}"}), SPAN),
        (observation("GENERATION", ASKED, REPLY, trace_id=TRACE, id=SPAN), SPAN),
        ({"request": ASKED, "response": REPLY, "traceparent": f"00-{TRACE}-{SPAN}-01"}, SPAN),
        (SAMPLES["litellm"][1] | {"trace_id": TRACE, "response": REPLY, "model_parameters": {"tools": TOOLS}}, None),
    ],
)
def test_an_answer_has_its_logs_ids_and_its_requests_tools(tmp_path, row, span_id):
    [answer] = answers(read(tmp_path, lines(row)))
    assert (answer.trace_id, answer.span_id, answer.response_id) == (TRACE, span_id, "r1")
    assert answer.offered_tools == ("track",)


def test_a_tables_ids(tmp_path):
    [answer] = answers(read(tmp_path, f"answer,Trace ID,span_id,response_id\nYes.,{TRACE},{SPAN},r1\n"))
    assert (answer.trace_id, answer.span_id, answer.response_id) == (TRACE, SPAN, "r1")


def test_tools_are_known_only_for_the_answer_whose_request_shows_them_all(tmp_path):
    whole = {"request": {"messages": CHAT[:3], "tools": TOOLS}, "response": REPLY}
    assert [each.offered_tools for each in answers(read(tmp_path, lines(whole)))] == [None, ("track",)]
    served = {"request": ASKED | {"tools": [*TOOLS, {"type": "mcp", "server_label": "s"}]}, "response": REPLY}
    cut = span(SPOKEN | {"tool.definitions": json.dumps(TOOLS * 2)[:-9]})
    assert [each.offered_tools for each in answers(read(tmp_path, lines(served, cut)))] == [None, None]


def test_an_agents_root_run_alone_has_its_tools_results(tmp_path):
    row = run("a", "chain", {"messages": [{"role": "system", "content": "Help."}, CHAT[0]]}, {"messages": CHAT})
    [conversation] = read(tmp_path, lines(row))
    assert [each.content for each in conversation.messages] == ["Help.", QUESTION, "", RESULT, ANSWER]


@pytest.mark.parametrize("rename", [str.upper, lambda name: name.replace(".", "_")])
def test_phoenixs_columns_as_a_warehouse_names_them(tmp_path, rename):
    frame = pandas.DataFrame(rows_of(FIXTURES / "shapes" / "phoenix.jsonl"))
    assert answers(read(tmp_path, frame.rename(columns=rename).to_csv())) == answers(read(tmp_path, frame.to_csv()))


def grounded(answer):
    metadata = {"groundingChunks": [{"retrievedContext": {"text": "The Pro plan costs $29 a month."}}]}
    return {"candidates": [{"content": {"parts": [{"text": answer}]}, "groundingMetadata": metadata}]}


def test_what_a_quote_lacks_is_no_flag_but_what_a_whole_passage_lacks_is(tmp_path, either):
    answer = "The Pro plan costs $29 a month. It was launched in 2019 by Maria Keller."
    asked = {"messages": [user("Tell me about Pro.")]}
    whole = pair(*asked["messages"], bot(answer), context=["The Pro plan costs $29 a month."])
    assert flagged(read(tmp_path, lines({"request": asked, "response": grounded(answer)})), either) == []
    assert flagged(read(tmp_path, lines(whole)), either) == [answer]


def test_a_right_answer_is_not_flagged_for_its_loggers_cut(tmp_path, either):
    cut = "... (litellm_truncated skipped 5120 chars) ..."
    call = {"id": "k", "function": {"name": "track", "arguments": f'{{"order": 7{cut}'}}
    text = f"The Pro plan costs $29 a month. The Basic plan costs $1{cut}5 a month."
    context = ["The Pro plan costs $29 a month. The Basic plan costs $12 a month."]
    row = pair(user("Prices?"), bot(text, tool_calls=[call]), context=context)
    assert flagged(read(tmp_path, lines(row)), either) == []
