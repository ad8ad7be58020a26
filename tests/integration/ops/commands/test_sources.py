import gzip
import json
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from doubtline.connectors.logs import Options
from doubtline.ops.cli import app
from doubtline.ops.commands.sources import open_source
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import LogReader
from doubtline.schemas.errors import DoubtlineError
from helpers.logged import SAMPLES, lines
from helpers.talk import user


def opened(path, out=None):
    return open_source([path], False, None, None, out, Settings.load(), Options())


def test_a_gzipped_table_on_standard_input_with_every_flag(tmp_path):
    table = "Когда;Ответ\n01/02/2026;Привет\n".encode("cp1251")
    flags = ["--columns", "time=Когда,answer=Ответ", "--encoding", "cp1251", "--dates", "dmy", "--format", "csv"]
    command = [Path(sys.executable).with_name("doubtline"), "replay", "-", "--fast", "--out", "-", *flags]
    verdict = json.loads(subprocess.check_output(command, input=gzip.compress(table), cwd=tmp_path))
    assert (verdict["conversation_id"], verdict["time"]) == ("stdin:1", 1769904000)


@pytest.mark.parametrize(
    ("data", "cause"),
    [("month,total\nMay,3\n", "no conversations"), (lines({"messages": [user("Hi")]}), "no assistant message")],
)
def test_a_log_with_nothing_to_check_is_an_error(tmp_path, data, cause):
    (tmp_path / "log").write_text(data)
    list(reading := LogReader(opened(tmp_path / "log")))
    with pytest.raises(DoubtlineError, match=cause):
        reading.refuse_if_empty()


def test_verdicts_may_be_written_into_the_folder_but_not_over_a_log(tmp_path):
    (tmp_path / "log.jsonl").write_text(lines(*SAMPLES["chat"]))
    (tmp_path / "out.jsonl").write_text(lines({"message_id": "m", "decision": "ALLOW", "risk": 0}))
    assert len(list(opened(tmp_path, tmp_path / "out.jsonl"))) == 1
    with pytest.raises(DoubtlineError, match="would overwrite"):
        opened(tmp_path, tmp_path / "log.jsonl")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (("xml", [], None, None), "choose from"),
        ((None, ["reply=A"], None, None), "FIELD=COLUMN"),
        ((None, [], "base64", None), "--encoding"),
        ((None, [], None, "ymd"), "dmy"),
    ],
)
def test_a_wrong_flag_says_what_it_takes(flags, cause):
    with pytest.raises(DoubtlineError, match=cause):
        Options.parse(*flags)


@pytest.mark.parametrize(
    "command",
    ["eval --fast", "fit --fast --out w.toml", "calibrate --fast", "rules facts", "rules check own.rules"],
)
def test_every_command_that_reads_logs_takes_the_flags(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    Path("own.rules").write_text('violation(odd, high, C, none, "") :- current(C).')
    Path("t").write_bytes("Когда;Ответ;expect\n01/02/2026;Привет;allow\n".encode("cp1251"))
    flags = "--columns time=Когда,answer=Ответ --encoding cp1251 --dates dmy --format csv"
    result = CliRunner().invoke(app, f"{command} t {flags}")
    assert "Answers with no column for the question" in " ".join(result.output.split())
    assert "--encoding" not in result.output


def test_labels_that_calibrate_cannot_use_are_refused_with_the_remedy(tmp_path):
    (tmp_path / "t").write_text("question,answer,label,expect\nHi,Yes.,flag,\nHi,No.,flag,wrong\n")
    result = CliRunner().invoke(app, ["calibrate", str(tmp_path / "t"), "--fast", "--out", str(tmp_path / "p.toml")])
    assert "expected flag, allow or any" in " ".join(result.output.split())
    assert "--columns expect=COLUMN" in str(result.exception)
