import json
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from itertools import cycle
from pathlib import Path

import pytest

from helpers.talk import ROOT, bot, rows, user

WRONG = {"id": "wrong", "messages": [user("Returns?"), bot("Returns take 60 days.", context=["Returns take 30 days."])]}
FINE = {"id": "fine", "messages": [user("Hi"), bot("Hello!"), user("Bye"), bot("Goodbye!")]}


def test_the_demo_flags_what_is_made_up_and_nothing_else(doubtline, tmp_path):
    result = doubtline("replay", ROOT / "ops" / "data" / "demo.jsonl", "--out", "out.jsonl")
    flagged = [each["conversation_id"] for each in rows(tmp_path / "out.jsonl") if each["decision"] != "ALLOW"]
    assert flagged == ["help-centre", "returns-policy", "empty-search", "plan-renewal", "parcel-agent", "three-samples"]
    for expected in ("⟦60 days⟧", "“Clothing can be returned within 30 days", "Unchecked", "p99"):
        assert expected in result.stdout
    assert result.returncode == 0


def test_out_dash_leaves_stdout_to_the_verdicts(doubtline, log):
    result = doubtline("replay", "-", "--fast", "--out", "-", input=log(WRONG, FINE).read_text())
    verdicts = [json.loads(line) for line in result.stdout.splitlines()]
    assert [(each["conversation_id"], each["turn"]) for each in verdicts] == [("wrong", 1), ("fine", 1), ("fine", 3)]
    documented = json.loads((ROOT / "docs" / "verdicts.md").read_text("utf-8").split("```json")[1].split("```")[0])
    assert list(verdicts[0]) == list(documented)
    assert "3 answers" in result.stderr


def test_last_only(doubtline, log):
    assert json.loads(doubtline("replay", log(FINE), "--fast", "--last-only", "--out", "-").stdout)["turn"] == 3


def test_a_bad_line_exits_1_and_the_rest_are_judged(doubtline, log, tmp_path):
    log(FINE, "{oops", WRONG)
    result = doubtline("replay", "log.jsonl", "--fast", "--out", "out.jsonl")
    assert (result.returncode, len(rows(tmp_path / "out.jsonl"))) == (1, 3)
    assert result.stderr.startswith("log.jsonl:2: not JSON")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["replay", "absent.jsonl"], "absent.jsonl: no such file"),
        (["replay", "empty.jsonl", "--fast"], "no conversations"),
        (["replay", "log.jsonl", "--fast", "--out", "log.jsonl"], "would overwrite"),
        (["replay", "log.jsonl", "--fast", "--out", "absent/out.jsonl"], "absent/out.jsonl: No such file"),
        (["replay", "log.jsonl", "--fast", "--policy", "log.jsonl"], "log.jsonl: Invalid statement (at line 1"),
        (["replay", "log.jsonl", "--fast", "--weights", "empty.jsonl"], "empty.jsonl: Object missing required field"),
        (["replay", "log.jsonl", "--model", "absent"], "no such folder"),
        (["show", "fine"], "--state"),
        (["show", "fine", "--state", "absent"], "not a state folder"),
    ],
)
def test_what_cannot_run_exits_2_with_its_cause(doubtline, log, arguments, cause):
    log(FINE), log(name="empty.jsonl")
    result = doubtline(*arguments)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr


def test_users_text_cannot_drive_the_terminal(doubtline, log):
    hostile = "\x1b]0;title\x07 [bold]x[/nope] :smile: \x9b2J \u202e"
    row = {"id": hostile, "messages": [user("?"), bot(f"The fee {hostile} is $75.", context=[])]}
    shown = doubtline("replay", log(row), "--fast", "--state", "state").stdout
    for text in (shown, doubtline("show", hostile, "--state", "state").stdout):
        assert "[bold]x[/nope] :smile:" in text
        assert not set(text) & set("\x1b\x07\x9b\u202e")


def test_show_prints_claims_and_mood(doubtline, log):
    doubtline("replay", log(WRONG), "--fast", "--state", "state")
    shown = doubtline("show", "wrong", "--state", "state").stdout
    for expected in ("contradicted", "Returns take 60 days.", "EMBARRASSED", "Bias"):
        assert expected in shown
    assert "no conversation 'other'" in doubtline("show", "other", "--state", "state").stderr


def test_forget_erases_one_conversation_and_the_same_log_does_not_bring_it_back(doubtline, log):
    replay = "replay", log(WRONG, FINE), "--fast", "--state", "state"
    doubtline(*replay)
    assert doubtline("forget", "wrong", "--state", "state").returncode == 0
    doubtline(*replay)
    assert "no conversation 'wrong'" in doubtline("show", "wrong", "--state", "state").stderr
    assert doubtline("show", "fine", "--state", "state").returncode == 0


def test_a_state_folder_is_encrypted_and_opens_only_with_its_key(doubtline, log, tmp_path):
    def keyed(key, *arguments):
        return doubtline(*arguments, "--state", "sealed", env=os.environ | {"DOUBTLINE_STATE_KEY": key})

    def stored(folder):
        return b"".join(each.read_bytes() for each in (tmp_path / folder).rglob("*") if each.is_file())

    doubtline("replay", log(WRONG), "--fast", "--state", "plain")
    keyed("right", "replay", log(WRONG), "--fast")
    assert (b"Returns" in stored("plain"), b"Returns" in stored("sealed")) == (True, False)
    refused = keyed("wrong", "replay", log(FINE), "--fast")
    assert (refused.returncode, "DOUBTLINE_STATE_KEY is not the key" in refused.stderr) == (2, True)
    assert "Returns take 60 days." in keyed("right", "show", "wrong").stdout


def test_flags_beat_variables_which_beat_the_file(doubtline, log, tmp_path):
    (tmp_path / "doubtline.toml").write_text('fast = true\nstate = "from-file"')
    variables = os.environ | {"DOUBTLINE_STATE": "from-variable"}
    for options, flags, folder in [
        ({"env": variables}, ["--state", "from-flag"], "from-flag"),
        ({"env": variables}, [], "from-variable"),
        ({}, [], "from-file"),
    ]:
        assert not (tmp_path / folder).exists()
        doubtline("replay", log(FINE), *flags, **options)
        assert (tmp_path / folder).is_dir()


def test_a_rerun_under_another_policy_says_what_it_skipped(doubtline, log, tmp_path):
    (tmp_path / "strict.toml").write_text("review_at = 0.2")
    doubtline("replay", log(FINE), "--fast", "--state", "state", "--out", "out.jsonl")
    again = doubtline(
        "replay", "log.jsonl", "--fast", "--state", "state", "--out", "out.jsonl", "--policy", "strict.toml"
    )
    assert "another policy" in again.stdout
    assert len(rows(tmp_path / "out.jsonl")) == 2


def test_a_replay_killed_and_interrupted_at_random_resumes_to_the_same_file(doubtline, log, tmp_path):
    long = {"id": "long", "messages": [each for n in range(400) for each in (user("Fee?"), bot(f"The fee is ${n}."))]}
    short = [WRONG | {"id": number} for number in range(1200)]
    file = log(*short[:600], long, *short[600:])
    doubtline("replay", file, "--fast", "--out", "whole.jsonl")
    whole, out, draw = (tmp_path / "whole.jsonl").read_bytes(), tmp_path / "out.jsonl", random.Random(1)
    arguments = ["replay", file, "--fast", "--state", tmp_path / "state", "--out", out]
    # Each signal falls before the long conversation, inside it, and near or after its end.
    for share, stop in zip((0.05, 0.2, 0.35, 0.4, 0.55, 0.65), cycle([signal.SIGKILL, signal.SIGINT])):
        with subprocess.Popen(
            [Path(sys.executable).with_name("doubtline"), *arguments],
            stdout=subprocess.DEVNULL,
            preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a shell's background jobs ignore it
        ) as run:
            while run.poll() is None and (not out.exists() or out.stat().st_size < share * len(whole)):
                time.sleep(draw.uniform(0, 0.01))
            run.send_signal(stop)
        assert run.returncode != 0
    assert len(out.read_bytes()) < len(whole)
    doubtline(*arguments)
    assert out.read_bytes() == whole


def test_fast_loads_no_model_runtime(log):
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from doubtline.ops.cli import main; main()"
    )
    loaded = subprocess.check_output([sys.executable, "-c", script, "replay", log(FINE), "--fast"], text=True).split()
    assert "rocksdict" in loaded
    assert not {"onnxruntime", "tokenizers", "huggingface_hub"} & set(loaded)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_outside_the_checkout(log, tmp_path, source):
    uv, copy, venv = shutil.which("uv") or ROOT / ".tools" / "bin" / "uv", tmp_path / "copy", tmp_path / "venv"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "build", "*.egg-info", "tests", "data"))
    shutil.copytree(ROOT / "ops" / "data", copy / "ops" / "data")

    def run(*command):
        return subprocess.check_output(command, cwd=tmp_path, text=True)

    if source == "wheel":
        run(uv, "build", "--quiet", "--wheel", copy)
        [target] = copy.glob("dist/*.whl")
    else:
        for command in (["init", "-q"], ["add", "."], ["commit", "-qm", "All"]):
            run("git", "-C", copy, "-c", "user.name=Test", "-c", "user.email=test@example.com", *command)
        target = f"git+{copy.as_uri()}"
    run(uv, "venv", "--quiet", "--python", sys.executable, venv)
    run(uv, "pip", "install", "--quiet", "--python", venv, "--constraint", ROOT / "constraints.txt", target)
    shutil.rmtree(copy)
    command = ["demo", "--fast"] if source == "git" else ["replay", log(WRONG)]
    assert "⟦60 days⟧" in run(venv / "bin" / "doubtline", *command)
    installed = run(uv, "pip", "freeze", "--python", venv)
    assert ("typer==" in installed, "pandas" in installed, "opentelemetry-proto" in installed) == (True, False, False)
