"""`replay --fast --jobs 2` against one job."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from doubtline.connectors.logs import Conversation
from doubtline.connectors.phrases import CAUSE_CHARACTERS
from doubtline.schemas.errors import DoubtlineError

_ROUNDS = 3
_MIN_USEFUL_SECONDS = 10  # a shorter run measures mostly start-up


def compare(sample: Sequence[Conversation]) -> None:
    """Times whole commands, start-up included. The two alternate, so that machine noise affects both."""
    seconds: dict[int, list[float]] = {1: [], 2: []}
    written = set()
    with TemporaryDirectory() as folder:
        log, out = Path(folder, "log.jsonl"), Path(folder, "out.jsonl")
        rows = sorted(sample, key=lambda each: (len(each.place), each.place))  # log order; it affects cache hits
        log.write_text("".join(f"{json.dumps(each.row)}\n" for each in rows), encoding="utf-8")
        for jobs in (1, 2) * _ROUNDS:
            command = [sys.executable, "-m", "doubtline.ops.cli", "replay", "--fast", f"--jobs={jobs}", f"--out={out}"]
            variables = os.environ | {"DOUBTLINE_JUDGE_URL": "", "DOUBTLINE_STATE": ""}
            began = time.perf_counter()
            run = subprocess.run([*command, str(log)], capture_output=True, cwd=folder, env=variables)
            seconds[jobs].append(time.perf_counter() - began)
            if run.returncode:
                raise DoubtlineError(
                    f"the replay that was being measured failed: {run.stderr.decode()[-CAUSE_CHARACTERS:]}"
                )
            written.add(out.read_bytes())
    if len(written) > 1:
        raise DoubtlineError("the runs did not all give the same verdicts")
    answers = written.pop().count(b"\n")
    for jobs, each in seconds.items():
        print(f"--jobs {jobs}: {median(each):.1f} s ({min(each):.1f} to {max(each):.1f}) for {answers:,} answers")
    print(f"Two jobs are {median(seconds[1]) / median(seconds[2]):.2f} times as fast as one, with the same verdicts.")
    if median(seconds[1]) < _MIN_USEFUL_SECONDS:
        print("So short a run times mostly start-up; take more --rows.")
