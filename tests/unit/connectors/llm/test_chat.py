import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.llm.chat import ConversationError, read_conversation
from doubtline.schemas import codec
from doubtline.schemas.events import Transcript
from helpers.talk import bot, messages, user


def test_content_parts_null_content_and_lone_surrogates():
    parts = [{"type": "text", "text": "One."}, {"type": "image_url", "image_url": {}}, {"type": "text", "text": "Two."}]
    first, second, third = messages(user(parts), bot(None), bot("a\ud83db"))
    assert (first.content, first.attachments, second.content, third.content) == ("One.\nTwo.", 1, "", "a\ufffdb")


def test_a_tool_result_given_as_data_is_read_as_json():
    [message] = messages({"role": "tool", "content": [{"type": "window", "seat": "4A"}]})
    assert json.loads(message.content) == [{"type": "window", "seat": "4A"}]


def test_no_context_differs_from_empty_context():
    none, empty, named = messages(bot("a"), bot("b", context=[]), bot("c", context=[{"id": 7, "text": "Seven."}]))
    assert (none.context, empty.context, named.context[0].id) == (None, (), "7")


@pytest.mark.parametrize("time", [1767225600, 1767225600000, "1767225600", "2026-01-01T01:00:00+01:00", "2026-01-01"])
def test_times(time):
    assert messages(user("Hi", timestamp=time))[0].time == 1767225600


def test_a_resent_history_keeps_its_ids_and_an_edit_changes_those_after_it():
    short, long = messages(user("a"), bot("b")), messages(user("a"), bot("b"), user("c"))
    edited = messages(user("x"), bot("b"))
    assert [each.message_id for each in short] == [each.message_id for each in long[:2]]
    assert edited[1].message_id != short[1].message_id


KNOWN_KEYS = """content context logprobs alternatives tool_calls function text type token logprob top_logprobs
token_logprobs tokens id name arguments labels time model refusal reasoning"""
KEYS = st.sampled_from(KNOWN_KEYS.split())
LEAVES = st.none() | st.booleans() | st.integers() | st.floats() | st.text(st.characters(), max_size=8) | KEYS
JSON = st.recursive(LEAVES, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4))


@given(st.dictionaries(KEYS, JSON, max_size=3))
def test_any_message_is_either_refused_by_name_or_storable(fields):
    try:
        [message] = messages({"role": "assistant", **fields})
    except ConversationError:
        return
    transcript = Transcript("test", (message,))
    assert codec.decode(codec.encode(transcript), Transcript) == transcript


TRACE, SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"


def answers_in(*messages, **row):
    return [each for each in read_conversation({"messages": list(messages), **row}, "c") if each.role == "assistant"]


@pytest.mark.parametrize(
    ("row", "names"),
    [
        ({"tools": [{"type": "function", "function": {"name": "a"}}, {"custom": {"name": "b"}}]}, ("a", "b")),
        ({"functions": [{"name": "a"}], "tools": ["b"]}, ("b", "a")),
        ({"tools": [{"type": "namespace", "name": "crm", "tools": [{"type": "function", "name": "a"}]}]}, ("a",)),
        ({"tools": [{"functionDeclarations": [{"name": "a"}]}, {"toolSpec": {"name": "b"}}]}, ("a", "b")),
        ({"tools": [{"name": "a"}, {"type": "mcp", "server_label": "wiki"}]}, None),
        ({"tools": [{"name": "a"}], "mcp_servers": [{"name": "wiki"}]}, None),
        ({"tools": []}, None),
        ({"tools": "hammer, saw"}, None),
    ],
)
def test_offered_tools_are_known_only_if_the_list_is_whole(row, names):
    said = {"role": "assistant", "content": "Hi"}
    assert [each.offered_tools for each in answers_in(said, said | {"tools": None}, **row)] == [names, None]
    assert answers_in(said | row, tools=["other"], functions=None)[0].offered_tools == names


def test_ids_come_from_the_message_or_else_the_row_and_a_malformed_one_is_left_out():
    said = {"role": "assistant", "content": "Hi"}
    found = answers_in(said | {"span_id": "own"}, said, traceparent=f"00-{TRACE.upper()}-{SPAN}-01", response_id="r")
    assert [(each.trace_id, each.span_id, each.response_id) for each in found] == [
        (TRACE, "own", None),
        (TRACE, SPAN, "r"),
    ]
    [odd] = answers_in(said, traceparent=f"00-{'0' * 32}-{SPAN}-01", span_id=["a"], response_id="\ud800")
    assert (odd.trace_id, odd.span_id, odd.response_id) == (None, None, None)


def test_reasoning_content_incomplete_and_azure_s_citations():
    cited = {"citations": [{"content": "Pro costs $29.", "title": "Plans", "chunk_id": "0"}], "intent": '["pro"]'}
    first, second = answers_in(
        {"role": "assistant", "reasoning": None, "reasoning_content": "Hm.", "incomplete": True, "context": cited},
        {"role": "assistant", "context": {"citations": [], "intent": "[]"}},
    )
    assert (first.reasoning, first.incomplete, second.incomplete, second.context) == ("Hm.", True, False, None)
    assert [(each.id, each.text) for each in first.context] == [("doc1", "Pro costs $29.\nPlans")]
