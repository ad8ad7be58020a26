import os
import re
import subprocess
import sys
from pathlib import Path

from doubtline.connectors.logs.formats import FORMATS
from helpers.logged import faults, read
from helpers.talk import ROOT

PAGE = (ROOT / "docs" / "logs.md").read_text()


def test_the_pages_commands_run_and_flag_what_it_says(tmp_path):
    script = "\n".join(re.findall(r"```sh\n(.*?)```", PAGE, re.DOTALL))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    output = subprocess.check_output(["sh", "-ec", script], cwd=tmp_path, env=environment, encoding="utf-8")
    assert ("support.csv:1" in output, "support.csv:2" in output, "$29 a month" in output) == (True, False, True)


def test_the_page_names_each_format_and_shows_a_real_error(tmp_path):
    assert [name for name in FORMATS if f"`{name}`" not in PAGE] == []
    [fault] = faults(read(tmp_path, "answer\nDěkuji\n".encode("cp1250"), "orders.csv"))
    assert fault.removeprefix(f"{tmp_path}/") in PAGE
