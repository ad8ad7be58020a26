import pytest

from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError


@pytest.fixture
def settings_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "doubtline.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_every_group_takes_flags_then_variables_then_the_file(settings_file, monkeypatch, encoding):
    settings_file.write_text('prefix = "file"\npartitions = 2\nguard_budget = 3\nstate_key = "file"', encoding)
    for name, value in {"PREFIX": "variable", "FAST": "0", "GUARD": "the name of a group, not of a setting"}.items():
        monkeypatch.setenv(f"DOUBTLINE_{name}", value)
    settings = Settings.load(fast=True, prefix=None)
    assert (settings.detection.fast, settings.cluster.prefix, settings.cluster.partitions) == (True, "variable", 2)
    guard = settings.guard
    assert (guard.guard_budget, guard.detection, guard.cluster) == (3, settings.detection, settings.cluster)
    assert guard.cluster.storage.state_key.get_secret_value() == "file"


@pytest.mark.parametrize(
    ("text", "cause"),
    [("fats = true", "fats is none of .*fast"), ("[guard]", "guard is none of"), ("partitions = 0", "_PARTITIONS")],
)
def test_a_mistake_in_the_file_is_named(settings_file, text, cause):
    settings_file.write_text(text)
    with pytest.raises(DoubtlineError, match=cause):
        Settings.load()


def test_a_guard_publishes_only_if_a_broker_is_named(monkeypatch):
    assert Settings.load().guard.publishes
    monkeypatch.delenv("DOUBTLINE_KAFKA")
    assert not Settings.load().guard.publishes
