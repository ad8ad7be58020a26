import json

import pytest

from doubtline.connectors.logs import Logs
from doubtline.connectors.logs.formats import FORMATS
from doubtline.streams.engines.embedded.engine import verdicts_of
from helpers.logged import (
    ANSWER,
    ARGUMENTS,
    CHAT,
    QUESTION,
    RESULT,
    SAMPLES,
    TIME,
    answers,
    claude,
    completion,
    faults,
    lines,
    node,
    observation,
    otlp,
    pair,
    read,
    response,
    span,
    texts,
)
from helpers.talk import bot, sampled, user


def said(text, **more):
    return {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text, **more}]}


def test_every_format_has_a_sample():
    assert {name.split()[0] for name in SAMPLES} == set(FORMATS)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("layout", [lambda rows: lines(*rows), lambda rows: json.dumps({"data": rows}, indent=1)])
def test_each_format_gives_the_same_conversation_and_verdicts(tmp_path, fast, name, layout):
    [conversation] = read(tmp_path, layout(SAMPLES[name]))
    question, call, result, answer = conversation.messages
    assert (question.content, result.content, answer.content) == (QUESTION, RESULT, ANSWER)
    assert [(each.id, each.name, each.arguments) for each in call.tool_calls] == [("k1", "track", ARGUMENTS)]
    assert (answer.time, answer.model, answers([conversation])) == (TIME, "m", [call, answer])
    assert [each.decision == "ALLOW" for each in verdicts_of(conversation.messages, fast)] == [True, False]
    assert read(tmp_path, layout(SAMPLES[name]), format=name.split()[0]) == [conversation]


def test_a_format_that_is_named_must_fit(tmp_path):
    [fault] = faults(read(tmp_path, lines(*SAMPLES["chat"]), format="chatgpt"))
    assert 'not in the chatgpt format, which has "mapping"' in fault


def test_keys_of_the_users_own_do_not_change_a_chat_log(tmp_path):
    row = {"id": "c", "messages": CHAT}
    own = {"system": "eu-1", "response": "ok", "session_id": "s", "data": [{}], "conversations": 2, "answer": "x"}
    assert read(tmp_path, lines(row | own))[0].messages == read(tmp_path, lines(row))[0].messages


def test_each_choice_is_judged_with_its_logprobs_and_the_others_as_alternatives(tmp_path):
    logprobs = sampled("Paris")["logprobs"]
    first, second = answers(read(tmp_path, lines(completion(bot("Paris"), bot("Lyon"), logprobs=logprobs))))
    assert (first.alternatives, second.alternatives, first.logprobs[0].text) == (("Lyon",), ("Paris",), "Paris")


def test_responses_keep_instructions_reasoning_logprobs_and_what_file_search_found(tmp_path):
    search = {"type": "file_search_call", "results": [{"file_id": "f", "text": RESULT}]}
    thought = {"type": "reasoning", "summary": [{"text": "Look it up."}]}
    reply = response(thought, search, said(ANSWER, logprobs=[{"token": "Order", "logprob": -1}]), instructions="Help.")
    [conversation] = read(tmp_path, lines(reply))
    system, answer = conversation.messages
    assert (system.content, answer.reasoning, answer.logprobs[0].logprob) == ("Help.", "Look it up.", -1)
    assert [(each.id, each.text) for each in answer.context] == [("f", RESULT)]


def test_a_search_whose_results_were_not_logged_shows_as_unchecked(tmp_path, fast):
    [conversation] = read(tmp_path, lines(response({"type": "web_search_call", "id": "w"}, said(ANSWER))))
    [verdict] = verdicts_of(conversation.messages, fast)
    assert any("cannot be read" in each.reason for each in verdict.unchecked)


def test_anthropic_documents_are_context_and_citations_do_not_break_sentences(tmp_path):
    document = {"type": "document", "source": {"type": "text", "data": RESULT}}
    cited = [{"type": "text", "text": "It ships "}, {"type": "text", "text": "in 3 days.", "citations": [{}]}]
    row = {"system": "Help.", "messages": [user([document, {"type": "text", "text": "When?"}]), bot(cited)]}
    [answer] = answers(read(tmp_path, lines(row)))
    assert (answer.turn, answer.content, answer.context[0].text) == (2, "It ships in 3 days.", RESULT)


def test_claudes_markup_tools_and_attachments(tmp_path):
    text = '<antThinking>Plan.</antThinking>Here. <antArtifact type="text/html"><b>9</b></antArtifact>'
    used = [{"type": "tool_use", "name": "track"}, {"type": "tool_result", "content": RESULT}]
    turns = [
        claude("b", None, "assistant", content=[*used, {"type": "text", "text": text}]),
        claude("a", None, "human", text="Read it.", attachments=[{"extracted_content": "A memo."}], files=[{}]),
    ]
    [conversation] = read(tmp_path, lines({"chat_messages": turns}, {"chat_messages": []}))
    question, _, result, answer = conversation.messages
    assert (question.content, question.attachments, result.content) == ("Read it.\nA memo.", 1, RESULT)
    assert (answers([conversation]), answer.reasoning, answer.content) == (
        [answer],
        "Plan.",
        "Here. ```\n<b>9</b>\n```",
    )


def test_chatgpts_thoughts_are_no_answer_and_a_loop_is_refused(tmp_path):
    thoughts = {"content_type": "thoughts", "thoughts": [{"content": "Hmm."}]}
    tree = node("a", None, "assistant", "", content=thoughts) | node("b", "a", "assistant", "Yes.")
    rows = {"mapping": tree, "current_node": "b"}, {"mapping": node("a", "a", "user", "Hi"), "current_node": "a"}
    good, bad = read(tmp_path, lines(*rows))
    assert [(each.content, each.reasoning) for each in good.messages] == [("Yes.", "Hmm.")]
    assert "its own ancestor" in bad.cause


def _searched(documents):
    search = {"vector_store_search_response": {"data": [{"content": [{"text": each}]} for each in documents]}}
    return SAMPLES["litellm"][0] | {"metadata": {"vector_store_request_metadata": [search]}}


@pytest.mark.parametrize("documents", [[RESULT], []])
@pytest.mark.parametrize(
    "rows",
    [
        lambda found: [
            observation("GENERATION", QUESTION, ANSWER, 2),
            observation("RETRIEVER", "q", [{"page_content": each} for each in found], 1),
        ],
        lambda found: [
            observation("CHAIN", QUESTION, ANSWER),
            observation("SPAN", "q", json.dumps(found), 1, name="retrieve", parent_observation_id="p"),
        ],
        lambda found: [
            span({"prompt": QUESTION, "completion": ANSWER}, 2),
            span({"retrieval.documents": [{"content": each} for each in found]}, 1),
        ],
        lambda found: [_searched(found)],
        lambda found: [pair(user(QUESTION), bot(ANSWER), context=found)],
    ],
)
def test_what_was_retrieved_is_the_answers_context(tmp_path, rows, documents):
    answer = answers(read(tmp_path, lines(*rows(documents))))[-1]
    assert (answer.content, [each.text for each in answer.context]) == (ANSWER, documents)


def test_documents_logged_only_by_id_are_not_an_empty_retrieval(tmp_path):
    spans = span({"retrieval.documents": [{"id": "d", "score": 1}]}), span({"completion": ANSWER}, 1)
    assert answers(read(tmp_path, lines(*spans)))[0].context is None


def test_span_events_of_the_older_convention(tmp_path):
    events = [
        {"name": "gen_ai.user.message", "attributes": {"content": QUESTION}},
        {"name": "gen_ai.choice", "attributes": {"message": json.dumps([{"text": ANSWER}])}},
    ]
    [conversation] = read(tmp_path, lines(otlp(span({}, events=events))))
    assert [each.content for each in conversation.messages] == [QUESTION, ANSWER]


def test_a_bad_span_costs_no_other(tmp_path):
    bad = span({"output.messages": [{"role": "assistant"}, 5]}, spanId="s9")
    records = read(tmp_path, lines(otlp(bad, span({"completion": ANSWER}))))
    assert (texts(records), "(span s9): messages[1] is a number" in faults(records)[0]) == ([ANSWER], True)


def test_a_langfuse_trace_alone_and_as_csv(tmp_path):
    table = f'id,projectId,timestamp,tags,sessionId,input,output\nt,p,2026-03-14,[],s,"""Hi""","""{ANSWER}"""\n'
    [answer] = answers(read(tmp_path, table))
    assert (answer.conversation_id, answer.turn, answer.content) == ("s", 1, ANSWER)


def test_what_has_no_answer_is_counted_and_is_no_fault(tmp_path):
    call = SAMPLES["litellm"][0]
    rows = [
        {"custom_id": "a", "response": None, "error": {"code": "expired"}},
        {"custom_id": "b", "result": {"type": "errored"}},
        {"request": {"messages": [user("Hi")]}, "response": {"error": {"message": "Too many requests"}}},
        call | {"status": "failure"},
        call | {"call_type": "aembedding", "response": {}},
        call | {"response": completion(bot("redacted-by-litellm"))},
    ]
    assert read(tmp_path, lines(*rows)) == []
    logs = Logs([tmp_path / "log"])
    assert (list(logs), sorted(logs.notes.values())) == ([], [1, 1, 4])


@pytest.mark.parametrize(
    "row",
    [
        {"messages": [user("Hi")], "answer": "Yes."},
        {"messages": [user("Hi"), bot("Yes.")], "response": completion(bot("Yes."))},
        {"Messages": [{"Role": "User", "Content": "Hi"}, {"Role": "AI", "Content": "Yes."}]},
        {"messages": [{"role": "user", "Content": "Hi"}, {"role": "assistant", "text": "Yes."}]},
        {"messages": [{"type": "human", "content": "Hi"}, {"type": "ai", "content": "Yes."}]},
        {"messages": [{"role": "user", "parts": [{"text": "Hi"}]}, {"role": "model", "parts": [{"text": "Yes."}]}]},
        {"input": "Hi", "output": [said("Yes.")]},
        {"prompt": "Hi", "completion": "Yes."},
        {"user": "u71", "message": "Hi", "response": "Yes."},
    ],
)
def test_logs_that_applications_write_for_themselves(tmp_path, row):
    [conversation] = read(tmp_path, lines(row))
    assert [(each.role, each.content) for each in conversation.messages] == [("user", "Hi"), ("assistant", "Yes.")]


def test_other_programs_logs_and_a_key_that_no_row_has_are_errors(tmp_path):
    rows = {"type": "http", "message": "GET /"}, {"path": "/", "response": 200}
    assert "nothing else in the file was recognised" in read(tmp_path, lines(*rows))[0].cause
    assert "id=sid: no record" in faults(read(tmp_path, lines(*SAMPLES["chat"]), columns={"id": "sid"}))[0]


def test_a_spend_log_and_a_console_exporters_span(tmp_path):
    spent = {"request_id": "r", "session_id": "s", "call_type": "acompletion", "messages": "{}"}
    spent |= {"proxy_server_request": json.dumps({"messages": [user("Hi")]}), "response": completion(bot("Yes."))}
    attributes = {"gen_ai.prompt.0.content": "Hi", "gen_ai.completion.0.content": "Yes."}
    printed = {"context": {"trace_id": "0x1"}, "start_time": "2026-03-14T09:30:00.000000Z", "attributes": attributes}
    found = answers(read(tmp_path, lines(spent, printed)))
    assert [(each.conversation_id, each.turn, each.time) for each in found] == [("s", 1, TIME), ("0x1", 1, TIME)]
