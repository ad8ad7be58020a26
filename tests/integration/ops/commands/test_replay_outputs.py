import csv
import io
import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.logs import Logs
from doubtline.connectors.verdict_sheet import to_row
from doubtline.connectors.wording import AnswerTexts
from doubtline.ops.commands.replay import Outputs, replay
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector
from helpers.talk import bot, last, rows, user

RETURNS = user("Returns?"), bot("Returns take 60 days.", context=["Returns take 30 days."])
WRONG = {"id": "wrong", "messages": RETURNS}
INVENTED = {"id": "invented", "messages": [user("Rebate?"), bot("The rebate is $75 and ends on 3 May.", context=[])]}
FINE = {"id": "fine", "messages": [user("Hi"), bot("Hello!")]}
VERDICT = last(Detector(), *RETURNS)


@pytest.fixture
def run(tmp_path, capsys):
    def replayed(file, policy="", state=None, **outputs):
        (tmp_path / "policy.toml").write_text(policy)
        settings = Settings.load(fast=True, policy=tmp_path / "policy.toml", state=state)
        status = replay(Logs([file]), Outputs(**{n: tmp_path / f for n, f in outputs.items()}), False, 1, settings)
        shown = capsys.readouterr()
        return status, " ".join(shown.out.split()), shown.err

    return replayed


def test_csv_has_one_header_and_a_row_for_each_answer_across_resumed_runs(run, log, tmp_path):
    run(log(WRONG | {"time": "2026-03-01T09:00:00Z", "model": "größe"}), state=tmp_path / "state", out="out.CSV")
    run(log(WRONG, FINE), state=tmp_path / "state", out="out.CSV")
    assert (tmp_path / "out.CSV").read_bytes().startswith(b"\xef\xbb\xbfconversation_id,")
    wrong, fine = csv.DictReader(io.StringIO((tmp_path / "out.CSV").read_text("utf-8-sig")))
    expected = {"time_utc": "2026-03-01 09:00:00", "model": "größe", "question": "Returns?", "marked": "60 days"}
    assert expected.items() <= wrong.items()
    assert (wrong["evidence"], float(wrong["risk"])) == ("context 1: Returns take 30 days.", VERDICT.risk)
    assert (fine["decision"], fine["answer"]) == ("ALLOW", "Hello!")


@given(st.text(st.sampled_from("=+-@;,\"' \t\r\n\0\u2028a1")))
def test_no_text_becomes_a_formula_or_another_row_in_a_spreadsheet(text):
    row = to_row(VERDICT, AnswerTexts(text, text, "")).decode()
    assert len(row.splitlines()) == 1
    assert len(next(csv.reader([row]))) == len(next(csv.reader([to_row(VERDICT, None).decode()])))
    for delimiter in ",;":
        assert not [cell for cell in next(csv.reader([row], delimiter=delimiter)) if cell.lstrip()[:1] in set("=+-@")]


def test_compare_tells_what_a_policy_would_change(run, log, tmp_path):
    file = log(WRONG | {"model": "a"}, INVENTED | {"model": "b"}, INVENTED | {"id": "third"}, FINE)
    run(file, '[[overrides]]\nwhen = { model = "a" }\nchecks.grounding = false', out="old.jsonl")
    new = 'block = false\n[[overrides]]\nwhen = { model = "b" }\nchecks.grounding = false'
    status, shown, _ = run(log(*rows(file)[:3], FINE | {"id": "later"}), new, compare="old.jsonl", report="page.html")
    for expected in (
        "Newly flagged: 1 answer wrong turn 1 ALLOW → HUMAN_IN_THE_LOOP",
        "Newly allowed: 1 answer invented turn 1 BLOCK → ALLOW",
        "No longer blocked: 1 answer third",
        "contradiction 1 0 0",
        "empty_retrieval 0 1 1",
        "from 2 to 2 flagged answers (no change)",
        "1 judged only now, and 1 only in old.jsonl",
    ):
        assert expected in shown
    assert status == 0
    assert "Newly allowed: 1 answer" in (tmp_path / "page.html").read_text("utf-8")


def test_compare_takes_the_detectors_last_word_from_any_order_and_encoding(run, log, tmp_path):
    run(log(WRONG), out="old.jsonl")
    [first] = rows(tmp_path / "old.jsonl")
    judged = first | {"stage": "judge", "revision": 2, "decision": "ALLOW"}
    lines = [json.dumps(judged), "{oops", json.dumps(first), json.dumps(first | {"stage": "moderator", "revision": 3})]
    (tmp_path / "old.jsonl").write_text("\r\n".join(lines), encoding="utf-16")
    status, shown, errors = run(log(WRONG), compare="old.jsonl")
    assert (status, "Newly flagged: 1 answer" in shown, "old.jsonl:2: not a verdict" in errors) == (1, True, True)


def test_compare_refuses_a_file_of_something_else_before_it_writes(run, log, tmp_path):
    with pytest.raises(DoubtlineError, match="holds no verdicts"):
        run(log(WRONG), compare="log.jsonl", out="out.jsonl")
    assert not (tmp_path / "out.jsonl").exists()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ({"out": "old.jsonl", "compare": "old.jsonl"}, "--out .* would overwrite"),
        ({"report": "log.jsonl"}, "--report .* would overwrite"),
        ({"out": "both", "report": "both"}, "what --out writes"),
        ({"report": "absent/page.html"}, "No such file"),
        ({"report": "."}, "Is a directory"),
    ],
)
def test_an_output_with_nowhere_to_go_is_refused_at_the_start(log, tmp_path, names, cause):
    with pytest.raises(DoubtlineError, match=cause):
        Outputs(**{flag: tmp_path / name for flag, name in names.items()}).check([log(FINE)])


def test_jobs_write_the_same_file_and_resume_after_a_kill(run, log, tmp_path):
    turns = [each for n in range(4) for each in (user("Fee?"), bot(f"The fee is ${n + 5}."))]
    growing = [{"id": n, "messages": turns[:end]} for end in range(2, 9, 2) for n in range(70)]  # across rounds
    file = log(*growing, "{oops", *[WRONG] * 3, *growing[:5])
    run(file, out="whole.jsonl")
    whole, out = (tmp_path / "whole.jsonl").read_bytes(), tmp_path / "out.jsonl"
    command = [Path(sys.executable).with_name("doubtline"), "replay", file, "--fast", "--state", tmp_path / "state"]
    with subprocess.Popen([*command, "--jobs=2", "--out", out], stdout=subprocess.PIPE) as first:
        while first.poll() is None and not (out.exists() and out.stat().st_size):
            time.sleep(0.005)
        first.kill()
        first.communicate(timeout=60)  # the pipe closes only once the jobs have gone too
    assert first.returncode == -signal.SIGKILL
    second = subprocess.run([*command, "--jobs=2", "--out", out], capture_output=True, text=True, timeout=300)
    assert (second.returncode, "skipped as already judged" in second.stdout) == (1, True)
    assert out.read_bytes() == whole


def test_json_lines_are_not_written_under_a_workbooks_name(tmp_path):
    with pytest.raises(DoubtlineError, match="workbooks"):
        Outputs(out=tmp_path / "out.xlsx").check([])
