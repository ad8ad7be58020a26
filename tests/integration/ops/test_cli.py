import os
import subprocess
import sys

import pytest
from typer.testing import CliRunner

from doubtline.connectors.model import loading
from doubtline.connectors.settings import Detection
from doubtline.ops.cli import GROUPS, app
from helpers.ports import free_port


def test_help_is_grouped_and_loads_no_command():
    script = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules)); from doubtline.ops.cli import main; main()"
    )
    printed = subprocess.check_output([sys.executable, "-c", script, "-h"], text=True)
    assert all(f"\n{title}:\n  {next(iter(commands))} " in printed for title, commands in GROUPS.items())
    assert not {"pydantic", "msgspec", "numpy", "rich", "doubtline.ops.commands"} & set(printed.split())


@pytest.mark.parametrize("command", [*(name for each in GROUPS.values() for name in each), "models download"])
def test_each_command_has_its_help(command):
    result = CliRunner().invoke(app, [*command.split(), "-h"], prog_name="doubtline")
    assert (result.exit_code, result.output.startswith(f"Usage: doubtline {command} ")) == (0, True)


def test_the_demo_needs_no_file_and_leaves_the_users_state_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("DOUBTLINE_STATE", "mine")
    result = CliRunner().invoke(app, ["demo", "--fast"])
    assert (result.exit_code, "⟦60 days⟧" in result.output, list(tmp_path.iterdir())) == (0, True, [])


def test_downloaded_models_are_all_that_a_detector_needs(tmp_path, monkeypatch):
    folder = tmp_path / "models"
    assert f"DOUBTLINE_MODEL={folder}" in CliRunner().invoke(app, ["models", "download", str(folder)]).output
    try:
        monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *_, **__: pytest.fail("it asked the hub"))
        assert Detection.load(model=folder, knowledge=tmp_path / "k.db").embedder().embed("Hello").any()
        monkeypatch.undo()
        for name in loading.NLI.files:
            assert not (folder / name).is_symlink()
            assert (folder / name).stat().st_size == (loading.find_model(None).base / name).stat().st_size
    finally:
        for file in folder.rglob("model.*"):  # pytest keeps its folders, and these are large
            file.unlink()


def test_an_unreachable_hub_is_named(doubtline, tmp_path):
    address = f"127.0.0.1:{free_port()}"
    variables = {"HF_HUB_CACHE": str(tmp_path), "HF_ENDPOINT": f"http://me:secret@{address}", "NO_PROXY": "127.0.0.1"}
    run = doubtline("models", "download", "models", env=os.environ | variables | {"HF_HUB_OFFLINE": "0"})
    assert (run.returncode, "secret" in run.stderr) == (2, False), run.stderr
    assert f"from http://{address}: [Errno 111] Connection refused" in run.stderr
