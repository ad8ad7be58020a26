"""Runs the examples in the docs.

A block of `sh` or `python` runs unless an HTML comment before it says why not. A Python block whose first line is
`# NAME.py` is saved under that name. A `text` block right after a block that runs is part of that block's output.
"""

import os
import re
import subprocess
import sys
from pathlib import Path
from textwrap import dedent
from typing import NamedTuple

from helpers.talk import ROOT

_BLOCK = re.compile(
    r"^(?: *<!-- ([^\n]*) -->\n)? *```(sh|python|toml)\n(.*?)^ *```\n(?:\n *```text\n(.*?)^ *```\n)?", re.M | re.S
)


class Block(NamedTuple):
    comment: str
    language: str
    code: str
    output: str

    @property
    def as_shell(self):
        if self.language == "sh":
            return self.code
        saved = re.match(r"# (\w+\.py)\n", self.code)
        return f"{f'cat > {saved[1]}' if saved else 'python -'} <<'END_OF_BLOCK'\n{self.code}END_OF_BLOCK\n"


def blocks_of(page):
    found = _BLOCK.findall((ROOT / page).read_text(encoding="utf-8"))
    return [Block(comment, language, dedent(code), output) for comment, language, code, output in found]


def runnable(page):
    return [each for each in blocks_of(page) if not each.comment and each.language != "toml"]


def run_blocks(blocks, folder, **variables):
    """Runs them as one script with no model, and checks the output that they show. Returns all the output."""
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    run = subprocess.run(
        ["sh", "-ec", "".join(each.as_shell for each in blocks)],
        cwd=folder,
        env=os.environ | {"PATH": path, "DOUBTLINE_FAST": "1", "COLUMNS": "200"} | variables,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        encoding="utf-8",
        timeout=300,
    )
    assert run.returncode == 0, run.stdout
    shown = [line.strip() for each in blocks for line in each.output.splitlines()]
    assert [line for line in shown if line not in run.stdout] == [], run.stdout
    return run.stdout
