"""What the terminal, the sheet and the reports say of an answer, and of a threshold."""

import csv
import io
import json
import os
import re
from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from doubtline.connectors import verdict_sheet
from doubtline.connectors.logs import Logs
from doubtline.connectors.wording import AnswerTexts, parts_of, wordings_of
from doubtline.ops.commands.replay import Outputs, replay
from doubtline.ops.commands.show import show
from doubtline.ops.evaluation.evaluate import evaluate
from doubtline.ops.reports.pages.replay import ReplayPage
from doubtline.ops.reports.summary import Summary, print_flagged
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console
from doubtline.schemas.events import CallSpan, Claim, Finding, FoundPassage
from doubtline.streams.detector import Detector
from helpers.talk import ROOT, bot, last, messages, system, tool, user

VERDICT = last(Detector(), user("Returns?"), bot("Returns take 60 days.", context=["Returns take 30 days."]))
CASES = ROOT / "ops/data/cases-held-out.jsonl"


def shown_everywhere(verdict, wording, capsys, tmp_path):
    """In the terminal, in the sheet's row and on the report's page."""
    summary, page, report = Summary(), ReplayPage(), tmp_path / "report.html"
    summary.add(verdict)
    page.add(verdict, wording)
    print_flagged(console(), verdict, wording)
    summary.print(console(), 1, [])
    page.write(report, "log", 1, summary, None, [], Settings.load(fast=True))
    sheet = (verdict_sheet.HEADER + verdict_sheet.to_row(verdict, wording)).decode("utf-8-sig")
    return " ".join(capsys.readouterr().out.split()), next(csv.DictReader(io.StringIO(sheet))), report.read_text()


@pytest.mark.parametrize("text", ["I will cancel it now.", ""])
def test_a_finding_on_a_call_marks_its_argument_and_not_the_text(text, capsys, tmp_path):
    calls = [tool("look", {}, page="x" * 3000)[0], tool("cancel", {}, note="é" * 900, order="ORD-99")[0]]
    said = messages(user("Cancel it."), bot(text, tool_calls=[each["tool_calls"][0] for each in calls]))
    start = said[-1].tool_calls[1].arguments.index("ORD-99")
    place = CallSpan(1, "cancel", start, start + 6)
    verdict = replace(VERDICT, findings=(Finding("actions", "fabricated_value", "high", 0, len(text), "", (), place),))
    terminal, row, page = shown_everywhere(verdict, *wordings_of(said).values(), capsys, tmp_path)
    assert (terminal.count("⟦"), '"order": "⟦ORD-99⟧"' in terminal, text in terminal) == (1, True, True)
    assert row["marked"] == "ORD-99"
    assert page.partition("<article")[2].count("<mark>") == page.count("<mark>ORD-99</mark>") == 1


def test_reasoning_coverage_reasons_and_found_passages_are_shown(capsys, tmp_path):
    text = "<think>Maybe 90 days.</think>\nReturns take 60 days. Paris is in France."
    verdict = replace(
        VERDICT,
        findings=(replace(VERDICT.findings[0], start=43, end=50),),
        claims=(Claim(30, 51, 0.9, "contradicted"), Claim(52, 71, 0, "unchecked", "general knowledge")),
        scores=replace(VERDICT.scores, coverage=None),  # as the last release stored it
        passages=(FoundPassage("turn 0 passage 1", 0, 0, 5), FoundPassage("turn 0 passage 2", 0, 6, 9)),
    )
    terminal, row, page = shown_everywhere(verdict, AnswerTexts("Returns?", text, ""), capsys, tmp_path)
    for expected in ("1 of 2 claims checked; 2 passages found in turn 0", "Not checked (1): general knowledge"):
        assert (expected in terminal, expected in page) == (True, True)
    assert "Reasoning: <think>Maybe 90 days.</think> Returns take ⟦60 days⟧." in terminal
    assert ("Coverage 50.0% of 2 claims" in terminal, "not part of the answer</small>&lt;think" in page) == (True, True)
    assert (row["answer"], row["reasoning"], row["marked"]) == (text[30:], text[:29], "60 days")
    assert (row["coverage"], row["unchecked_reasons"]) == ("0.5", "general knowledge")
    assert row["passages"] == "turn 0 passage 1 | turn 0 passage 2"


def test_show_has_the_found_passages_the_reasoning_and_why_a_claim_is_unchecked(log, tmp_path, capsys):
    prompt = system("Answer from the passages.\n\n[1] Delivery takes 2 days.\n\n[2] Kettles have a 24-month warranty.")
    asked = prompt, user("And a kettle's warranty?"), bot("<think>Or 12?</think>Kettles have a 48-month warranty [2].")
    file = log({"id": "found", "messages": asked}, {"id": "recalled", "messages": [user("Why?"), bot("Air is blue.")]})
    replay(Logs([file]), Outputs(), False, 1, settings := Settings.load(fast=True, state=tmp_path / "state"))
    assert "1 of 1 claim checked; 2 passages found in turn 0" in capsys.readouterr().out
    for name in ("found", "recalled"):
        show(name, settings)
    shown = " ".join(capsys.readouterr().out.split())
    assert re.search(r"turn 0 passage 2 2 (\[2\] )?Kettles have a 24-month warranty", shown)
    for expected in ("reasoning <think>Or 12?</think>", "Air is blue. Not checked: general knowledge", "(0 of 1 claim"):
        assert expected in shown


@given(st.lists(st.sampled_from(["<think>", "</think>", "\n", " ", "a", "bc"])).map("".join), st.data())
def test_parts_lose_no_text_and_mark_the_words_that_the_span_names(text, data):
    start, end = sorted(data.draw(st.integers(0, len(text))) for _ in range(2))
    parts = parts_of(AnswerTexts("", text, ""), (), [(start, end)])
    assert "".join("".join(each.text for each in parts).split()) == "".join(text.split())
    marked = "".join(part.text[first:last] for part in parts for first, last in part.marks)
    assert "".join(marked.split()) == "".join(text[start:end].split())


@pytest.mark.parametrize(
    ("days", "columns"),
    [((0, 1, 99), 100), ((0, 1, 200), 29), ((0, 1, 2000), 66), ((-20_000, 0), 56), ((-700_000, 0), 20)],
)
def test_the_chart_keeps_its_gaps_however_far_apart_the_answers_are(days, columns, tmp_path):
    page, monday = ReplayPage(), (date(2026, 3, 2) - date(1970, 1, 1)).days
    for day in days:
        page.add(replace(VERDICT, time=86400.0 * (monday + day)), None)
    page.write(tmp_path / "report.html", "log", 1, Summary(), None, [], Settings.load(fast=True))
    text = (tmp_path / "report.html").read_text()
    assert text.count(' flagged">') == columns
    assert text.count('class="column empty"') >= columns - len(days)


@pytest.fixture
def measure(tmp_path, capsys):
    def run(file, policy="", as_json=True, report=None):
        (tmp_path / "policy.toml").write_text(policy)
        evaluate([file], Settings.load(fast=True, policy=tmp_path / "policy.toml"), False, 1, as_json, report)
        shown = capsys.readouterr().out
        return json.loads(shown) if as_json else " ".join(shown.split())

    return run


def test_a_rows_policy_line_gives_that_rows_figures(measure, log):
    rows = [json.loads(line) | {"model": f"m{n % 5}"} for n, line in enumerate(CASES.read_text().splitlines()[::5])]
    rows = [each | {"kind": None} for each in rows]
    override = '\n[[overrides]]\nwhen = { model = "m0" }\nreview_at = 0.8'
    first = measure(file := log(*rows), f"review_at = 0.45{override}")
    table = {each["review_at"]: each for each in first["thresholds"]}
    assert [value for value, row in table.items() if row["current"]] == [0.45]
    assert table[0.1]["flagged"] > table[0.45]["flagged"] > table[0.95]["flagged"]
    for value in (0.1, 0.45, 0.95):
        again = first if value == 0.45 else measure(file, table[value]["policy"] + override)
        for name in ("recall", "precision", "false_flag_rate"):
            assert again["kinds"]["all"][name]["value"] == table[value][name]["value"]
        assert table[value]["review_load"]["value"] == table[value]["flagged"] / len(rows)
    assert "own review_at for 12 answers" in first["notes"][0]


def test_the_terminal_and_the_page_have_the_thresholds_the_cuts_and_the_exports_warning(measure, log, tmp_path):
    fine = [user("Returns?"), bot("Returns take 30 days.", context=["Returns take 30 days."])]
    file = log(*({"id": n, "kind": "flagged", "expect": "flag", "messages": fine} for n in range(3)))
    mask = os.umask(0o022)
    try:
        terminal = measure(file, as_json=False, report=tmp_path / "report.html")
    finally:
        os.umask(mask)
    page = (tmp_path / "report.html").read_text()
    for expected in ("review_at = 0.5", "Review load", "the worst 1", "export is mostly flagged answers"):
        assert (expected in terminal, expected in page) == (True, True)
    assert "current review_at = 0.5 " in terminal
    assert '<tr class="current">\n    <td><code>review_at = 0.5<' in page
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600
