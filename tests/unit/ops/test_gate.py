import pytest
from typer.testing import CliRunner

from doubtline.ops.cli import app
from doubtline.ops.commands.gate import Gate, Totals
from helpers.talk import bot, user


def row(answer, **fields):
    return {"messages": [user("What is the late fee?"), bot(answer, context=["The late fee is $40."])], **fields}


GOOD, BAD = row("The late fee is $40.", expect="allow"), row("The late fee is $75.", expect="flag")
MISSED = row("The late fee is $40.", expect="flag")
UNCHECKED = {"messages": [user("When was Canberra founded?"), bot("Canberra was founded in 1913.")], "expect": "allow"}


@pytest.mark.parametrize(
    ("command", "rows", "status", "line"),
    [
        (
            "replay --fail-above 0.5",
            [GOOD, BAD],
            0,
            "passed: 1 of 2 answers flagged, so the share is 0.5, which is at most",
        ),
        (
            "replay --fail-above 0.05",
            [GOOD, BAD, "{"],
            3,
            "failed: 1 of 2 answers flagged, so the share is 0.5, which is above",
        ),
        ("replay --fail-above 0", [GOOD, "{"], 1, "passed"),
        ("replay --fail-above 0", [UNCHECKED], 3, "failed: 0 of 1 claim checked, so this run proves nothing"),
        ("replay --fail-above 0 --min-coverage 0", [UNCHECKED], 0, "passed"),
        (
            "replay --min-coverage 0.6",
            [GOOD, UNCHECKED],
            3,
            "failed: 1 of 2 claims checked, so coverage is 0.5, which is below",
        ),
        (
            "eval --fail-below recall=0.5,precision=1",
            [GOOD, BAD, MISSED],
            0,
            "passed: recall is 0.5, which is at least",
        ),
        ("eval --json --fail-below recall=0.6", [GOOD, BAD, MISSED], 3, "failed: recall is 0.5, which is below 0.6."),
        (
            "eval --fail-above false_flag_rate=0.1",
            [GOOD, BAD | {"expect": "allow"}],
            3,
            "failed: false_flag_rate is 0.5",
        ),
        ("eval --fail-below recall=0.1", [GOOD], 3, "failed: recall cannot be measured"),
        ("eval --min-coverage 0.6", [BAD, UNCHECKED], 3, "failed: 1 of 2 claims checked"),
    ],
)
def test_a_gate_has_its_own_status_and_one_line(log, command, rows, status, line):
    result = CliRunner().invoke(app, [*command.split(), "--fast", str(log(*rows))])
    assert (result.exit_code, result.output.count("Gate ")) == (status, 1), result.output
    assert result.output.splitlines()[-1].startswith(f"Gate {line}")


def test_a_run_that_skipped_every_answer_is_not_green_and_its_file_is_private(log, tmp_path):
    out = tmp_path / "out.jsonl"
    command = ["replay", "--fast", str(log(BAD)), f"--state={tmp_path / 'state'}", f"--out={out}", "--fail-above=0"]
    first, again = CliRunner().invoke(app, command), CliRunner().invoke(app, command)
    assert (first.exit_code, again.exit_code, "no answer was judged" in again.output) == (3, 3, True)
    assert (len(out.read_text().splitlines()), out.stat().st_mode & 0o777) == (1, 0o600)


def test_the_line_tells_a_value_from_its_limit(capsys):
    assert Gate(0.05).check(Totals(100_000, 5001, 1, 1)) == 3
    assert "is 0.05001, which is above 0.05." in capsys.readouterr().err


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("replay --fail-above 5", "a share from 0 to 1"),
        ("replay --min-coverage nan", "a share from 0 to 1"),
        ("replay --fail-above 0.1 --to-kafka", "only reads and publishes"),
        ("eval --fail-below recal=0.5", "one of precision, recall"),
        ("eval --fail-below recall", "a share from 0 to 1"),
    ],
)
def test_a_limit_that_could_never_fail_is_refused(log, command, cause):
    assert cause in str(CliRunner().invoke(app, [*command.split(), "--fast", str(log(GOOD))]).exception)
