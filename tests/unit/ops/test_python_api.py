import json

import numpy as np
import pandas as pd
import pytest
from openai.types.chat import ChatCompletionMessage
from typer.testing import CliRunner

from doubtline.ops.api import DoubtlineError, check
from doubtline.ops.cli import app
from helpers.talk import ROOT, bot, tool, user

TERMS = "The late fee is $40."
GOOD, BAD = ([user("What is the late fee?"), bot(each, context=[TERMS])] for each in (TERMS, "The late fee is $75."))


def test_a_file_gets_the_verdicts_that_replay_writes(tmp_path):
    log, out = ROOT / "ops" / "data" / "demo.jsonl", tmp_path / "out.jsonl"
    CliRunner().invoke(app, ["replay", "--fast", str(log), f"--out={out}"])
    results = check(log, fast=True)
    assert results.to_json(lines=True) == out.read_text()
    assert json.loads(results.to_json()) == results.to_dicts() == list(map(json.loads, out.read_text().splitlines()))
    assert 0 < len(results.flagged) < len(results) == len(results.to_pandas())
    assert check([str(log)], fast=True)[-2:].to_dicts() == results.to_dicts()[-2:]


@pytest.mark.parametrize(
    ("data", "flagged"),
    [
        (BAD, [True]),
        ({"messages": BAD}, [True]),
        ([GOOD, BAD], [False, True]),
        (({"messages": each} for each in (GOOD, BAD)), [False, True]),
        ([user("Hi"), ChatCompletionMessage(role="assistant", content="Hello!")], [False]),
        ([*tool("fee", {"late_fee": "$40"}), *BAD], [False, True]),
        (
            [
                each | {"session_id": name}
                for pair in zip(GOOD, BAD, strict=True)
                for name, each in zip("ab", pair, strict=True)
            ],
            [False, True],
        ),
        (pd.DataFrame({"messages": [np.array(GOOD), BAD]}), [False, True]),
        (pd.Series([GOOD, BAD]), [False, True]),
        (
            [{"question": "Fee?", "answer": BAD[1]["content"], "context": each} for each in (TERMS, np.nan)],
            [True, False],
        ),
    ],
)
def test_conversations_in_the_shapes_that_programs_hold_them(data, flagged):
    assert [each.flagged for each in check(data, fast=True)] == flagged


def test_a_data_frame_joins_back_and_a_bad_row_costs_no_other():
    frame = pd.DataFrame(
        {
            "Q, as asked": "What is the late fee?",
            "answer": [TERMS, "The late fee is $75.", "The late fee is $75.", TERMS],
            "context": [np.array([TERMS]), [TERMS], np.nan, [TERMS]],
            "timestamp": [pd.Timestamp("2026-03-01T09:00Z"), pd.NaT, pd.NaT, "whenever"],
        },
        index=["good", "bad", "bare", "broken"],
    )
    with pytest.warns(UserWarning, match="1 record left out.* row broken: "):
        results = check(frame, fast=True, columns={"question": "Q, as asked"})
    joined = frame.join(results.to_pandas())
    assert joined["flagged"].dropna().to_dict() == {"good": False, "bad": True, "bare": False}
    assert (joined["time"]["good"], joined["types"]["bad"]) == (1772355600, ["contradiction"])


def test_a_notebook_shows_progress_and_marked_text_that_stays_text(capsys):
    said = bot("The late fee is $75. <img src=x>\x1b", context=[TERMS])
    results = check({"id": "<b>", "messages": [GOOD[0], said]}, fast=True, progress=True)
    assert "100%" in capsys.readouterr().err
    page = results._repr_html_()
    assert ("<mark>$75</mark>" in page, "&lt;img src=x&gt;\\x1b" in page, "&lt;b&gt;, turn 1" in page) == (True,) * 3
    assert "The late fee is ⟦$75⟧." in repr(results[0])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        ([], "no answer to check"),
        ([user("Hello")], "no answer to check"),
        (7, "and not int"),
        ("absent.jsonl", "absent.jsonl"),
        (pd.DataFrame({"a": ["x"]}), "question=Q,answer=A"),
        (pd.DataFrame([["x", "y"]], columns=["answer", "answer"]), "two columns are named 'answer'"),
    ],
)
def test_what_holds_no_answer_says_why(data, cause):
    with pytest.raises(DoubtlineError, match=cause):
        check(data, fast=True)
