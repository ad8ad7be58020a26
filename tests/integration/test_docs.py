"""The docs' examples run. The tutorial's live steps are in ops/services/test_feed.py, which has a pipeline."""

import re
import shlex
import shutil

import pytest
import typer

from doubtline.connectors.logs.formats import FORMATS
from doubtline.ops.cli import app
from helpers.docs import blocks_of, run_blocks, runnable
from helpers.logged import faults, read
from helpers.talk import ROOT

PAGES = ["README.md", "CONTRIBUTING.md", *sorted(f"docs/{each.name}" for each in (ROOT / "docs").glob("*.md"))]
WITH_EXAMPLES = "tutorial", "logs", "replay", "python", "verdicts", "policy", "knowledge", "guard"


@pytest.mark.parametrize("name", WITH_EXAMPLES)
def test_a_pages_examples_run_and_print_what_it_shows(name, tmp_path, monkeypatch):
    monkeypatch.delenv("DOUBTLINE_KAFKA")
    blocks = runnable(f"docs/{name}.md")
    assert any(each.output for each in blocks)
    run_blocks(blocks, tmp_path)


@pytest.mark.parametrize("page", PAGES)
def test_each_command_and_flag_in_an_example_exists(page):
    script = "".join(each.code for each in blocks_of(page) if each.language == "sh").replace("\\\n", " ")
    for line in re.findall(r"(?:^|[ /])doubtline ([^#|>\n]+)", script, re.MULTILINE):
        command, words = typer.main.get_command(app), shlex.split(line)
        while hasattr(command, "commands") and words and not words[0].startswith("-"):
            command = command.commands[words.pop(0)]
        known = {flag for each in command.params for flag in (*each.opts, *each.secondary_opts)}
        assert {each.partition("=")[0] for each in words if each.startswith("--")} <= known | {"--help"}, line


@pytest.mark.parametrize("page", PAGES)
def test_each_link_leads_to_a_file_and_a_heading(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", (ROOT / page).read_text("utf-8")):
        target = (ROOT / page).parent / path if path else ROOT / page
        assert target.exists(), path
        headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each.lower()).replace(" ", "-") for each in headings]


def test_the_logs_page_names_each_format_and_shows_a_real_error(tmp_path):
    page = (ROOT / "docs" / "logs.md").read_text("utf-8")
    assert [name for name in FORMATS if f"`{name}`" not in page] == []
    [fault] = faults(read(tmp_path, "answer\nDěkuji\n".encode("cp1250"), "orders.csv"))
    assert fault.removeprefix(f"{tmp_path}/") in page


def test_the_toy_check_and_the_toy_log_format_work_as_contributing_says(tmp_path):
    copy = tmp_path / "doubtline"
    for folder in ("schemas", "streams", "connectors", "ops"):
        shutil.copytree(ROOT / folder, copy / folder, ignore=shutil.ignore_patterns("data"))
    (copy / "__init__.py").touch()  # so that the copy hides the installed package
    blocks = blocks_of("CONTRIBUTING.md")
    for block in blocks:
        if edit := re.fullmatch(r"(?:create|append to) (\S+)", block.comment):
            with (copy / edit[1]).open("a", encoding="utf-8") as file:
                file.write(f"\n{block.code}")
    for path, module, place, entry in (
        ("streams/detect/checks", "promises", '    "patterns": ', '"promises": promises.run'),
        ("connectors/logs/formats", "toy", "    ragas,\n    table,\n)\nFORMATS", "toy"),
    ):
        listing = copy / path / "__init__.py"
        imported = f"from doubtline.{path.replace('/', '.')} import {module}\n"
        listing.write_text(imported + listing.read_text("utf-8").replace(place, f"    {entry},\n{place}"), "utf-8")
    commands = [each._replace(code=each.code.replace(".venv/bin/", "")) for each in runnable("CONTRIBUTING.md")]
    assert [bool(each.output) for each in commands] == [True, True]
    run_blocks(commands, tmp_path, PYTHONPATH=str(tmp_path))
