import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doubtline.connectors.logs import Logs
from helpers.logged import TIME, answers, completion, faults, lines, observation, pair, read, span, texts
from helpers.talk import bot, system, user


def talk(name, turns=3):
    return [each for n in range(turns) for each in (user(f"{name} asks {n}"), bot(f"{name} hears {n}"))]


def requests(name, **row):
    return [pair(*talk(name, n), id=f"{name}{n}", time=TIME + n, **row) for n in (1, 2, 3)]


def message_rows(name):
    return [{"conversation_id": name, "time": TIME + n // 2} | each for n, each in enumerate(talk(name))]


@settings(max_examples=40)
@given(st.data(), st.sampled_from([requests, lambda name: requests(name, session_id=name), message_rows]))
def test_rows_in_any_order_and_any_file_give_the_same_conversations(tmp_path_factory, data, rows):
    def found(*files):
        folder = tmp_path_factory.mktemp("logs")
        for number, each in enumerate(files):
            (folder / f"{number}.jsonl").write_text(lines(*each))
        return sorted((each.messages for each in Logs([folder])), key=lambda messages: messages[0].content)

    ordered = [*rows("a"), *rows("b")]
    shuffled = data.draw(st.permutations(ordered))
    whole = found(ordered)
    assert [[each.content for each in messages] for messages in whole] == [
        [each["content"] for each in talk(name)] for name in "ab"
    ]
    assert found(shuffled[:2], shuffled[2:]) == whole


def test_two_users_who_open_alike_are_both_judged(tmp_path):
    opening = [user("Hi"), bot("Hello!")]
    rows = [pair(*opening, id=name) for name in "ab"] + [pair(*opening, *talk(name, 1), id=f"{name}2") for name in "ab"]
    found = answers(read(tmp_path, lines(*rows)))
    assert [(each.conversation_id, each.turn) for each in found] == [("a", 1), ("a", 3), ("b", 1), ("b", 3)]


@pytest.mark.parametrize(
    "resend",
    [
        lambda turns, n: [system(f"It is {n} o'clock."), *turns],
        lambda turns, n: turns[-4:],
        lambda turns, n: [*turns[:-2], user(f"Passages. {turns[-2]['content']}"), turns[-1]],
    ],
    ids=["a new system prompt", "a trimmed history", "passages only in the latest question"],
)
def test_a_history_that_changes_as_it_is_resent_is_still_judged_once(tmp_path, resend):
    rows = [pair(*resend(talk("a", n), n), id=f"r{n}", time=TIME + n) for n in (4, 2, 3, 1)]
    assert sorted(texts(read(tmp_path, lines(*rows)))) == [f"a hears {n}" for n in range(4)]


def test_an_answer_that_is_only_ever_resent_is_judged_once_and_a_regenerated_one_too(tmp_path):
    rows = [pair(*talk("old", 1), user("Well?"), bot(text), id=text, session_id="s") for text in ("One.", "Two.")]
    assert texts(read(tmp_path, lines(*rows))) == ["old hears 0", "One.", "Two."]


def test_chat_rows_with_no_id_that_grow_keep_their_ids_and_judge_only_what_is_new(tmp_path):
    rows = [{"messages": talk("a", n)} for n in (1, 2, 3, 1)]
    found = answers(read(tmp_path, lines(*rows)))
    assert [(each.conversation_id, each.turn) for each in found] == [
        ("log:1", 1),
        ("log:2", 3),
        ("log:3", 5),
        ("log:4", 1),
    ]
    asked = [{"messages": talk("a", n)[:-1]} for n in (1, 2, 3, 4)]
    assert texts(read(tmp_path, lines(*asked))) == [f"a hears {n}" for n in range(3)]


def test_a_call_logged_by_two_layers_is_judged_once(tmp_path):
    end = {"endTimeUnixNano": f"{TIME + 5}000000000"}
    spans = span({"prompt": "Hi", "completion": "Hello!"}, **end), span({"completion": "Hello!"}, 1, **end)
    assert texts(read(tmp_path, lines(*spans))) == ["Hello!"]


def test_traces_join_their_session_whichever_row_names_it(tmp_path):
    trace = {"id": "t", "project_id": "p", "timestamp": TIME, "tags": [], "input": [user("Hi")], "output": "Hello."}
    rows = observation("GENERATION", "Hi", "Hello!"), trace | {"session_id": "s"}
    assert [(each.conversation_id, each.content) for each in answers(read(tmp_path, lines(*rows)))] == [("s", "Hello!")]


def test_an_answer_is_never_joined_to_another_batchs_prompt(tmp_path):
    prompts = [{"custom_id": "request-1", "body": {"messages": [user(text)]}} for text in ("One?", "Two?")]
    reply = {"custom_id": "request-1", "response": {"body": completion(bot("Yes."))}}
    [conversation] = read(tmp_path, lines(*prompts, reply))
    assert [each.content for each in conversation.messages] == ["Yes."]


def test_a_bad_request_costs_only_itself(tmp_path):
    rows = requests("a")
    rows[2]["request"]["messages"][0]["role"] = "narrator"
    records = read(tmp_path, lines(*rows))
    assert (texts(records), "log:3: messages[0].role" in faults(records)[0]) == (["a hears 0", "a hears 1"], True)


def test_progress_follows_the_judging_and_not_the_grouping(tmp_path):
    (tmp_path / "log").write_text(json.dumps([row for n in range(400) for row in requests(f"c{n}")]))
    logs = Logs([tmp_path / "log"])
    shares = [logs.position / logs.size for _ in logs]
    assert shares == sorted(shares)
    assert (shares[0] < 0.2, 0.4 < shares[200] < 0.7, shares[-1]) == (True, True, 1)
