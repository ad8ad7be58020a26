import json
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

from doubtline.connectors.nli.loading import load_model
from doubtline.streams.detector import Detector

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def model():
    """The real model. If it cannot be had, the tests that need it fail."""
    return load_model()


@pytest.fixture(scope="session")
def full(model):
    return Detector(model)


@pytest.fixture(scope="session")
def fast():
    return Detector()


@pytest.fixture(params=["full", "fast"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def doubtline(tmp_path):
    """Runs the installed command in an empty folder."""

    def run(*arguments, **options):
        command = [Path(sys.executable).with_name("doubtline"), *map(str, arguments)]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, encoding="utf-8", timeout=600, **options)

    return run


@pytest.fixture
def log(tmp_path):
    def write(*rows, name="log.jsonl"):
        lines = (row if isinstance(row, str) else json.dumps(row) for row in rows)
        (tmp_path / name).write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")
        return tmp_path / name

    return write
