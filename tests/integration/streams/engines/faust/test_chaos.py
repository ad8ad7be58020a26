"""CI runs each kind of fault once. `make chaos` sets DOUBTLINE_TEST_FAULTS, and DOUBTLINE_TEST_SEED picks others."""

import os
import subprocess
import sys
import warnings

from doubtline.ops.services.broker import jars
from helpers import chaos
from helpers.hosts import SANDBOX, can_sandbox
from helpers.talk import ROOT


def test_every_accepted_answer_gets_its_verdict_once_whatever_fails(tmp_path, monkeypatch):
    faults, seed = os.environ.get("DOUBTLINE_TEST_FAULTS"), os.environ.get("DOUBTLINE_TEST_SEED", "0")
    if not can_sandbox():
        need = "network partitions need Linux with user namespaces, `unshare`, `nsenter` and `ip`"
        assert not faults, need
        warnings.warn(f"Only kills and pauses are tested: {need}", stacklevel=1)
    jars()  # Maven has no network inside the sandbox
    monkeypatch.setenv("PYTHONPATH", str(ROOT / "tests"), prepend=os.pathsep)  # chaos.py imports the other helpers
    within, network = (SANDBOX, "namespaces") if can_sandbox() else ([], "loopback")
    command = [*within, sys.executable, chaos.__file__, "run", tmp_path, faults or "1", seed, network]
    assert subprocess.run(command).returncode == 0
