import logging

import pytest
from prometheus_client import REGISTRY

from doubtline.connectors.reloading import Reloader
from doubtline.connectors.settings import read_policy
from doubtline.schemas.events import Assessment
from doubtline.streams.detector import Detector
from helpers.live import events, eventually, issued, send
from helpers.moderation import exchange

STRICT, LENIENT = "review_at = 0.3\nblock_at = 0.4\n", "review_at = 0.6\nblock = false\nidle_days = inf\n"


class Followed(list):
    """The policies that a service would have taken up."""

    def __init__(self, path, text):
        self.path = path
        path.write_text(text)
        self._reloader = Reloader("policy", path, read_policy, read_policy(path), self.append)
        self.poll(5)

    def poll(self, times):
        for _ in range(times):
            self._reloader.poll()
        return [each.rules.review_at for each in self]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b"review_at = 7", "review_at"),
        (b"review_at = ", "policy.toml"),
        (b"\x81", "UTF-8"),
        (b"", "is empty"),
        (b"a = " + b"[" * 5000, "RecursionError"),
        (b'actions.rules = ["absent.lp"]', "absent.lp: No such file"),
        (None, "No such file"),
    ],
)
def test_a_bad_file_is_refused_once_and_a_good_one_is_then_taken(tmp_path, caplog, bad, cause):
    caplog.set_level(logging.INFO, "doubtline")
    followed = Followed(tmp_path / "policy.toml", STRICT)
    followed.path.unlink() if bad is None else followed.path.write_bytes(bad)
    assert followed.poll(8) == []
    [refusal] = caplog.messages
    assert ("kept the old policy in force" in refusal, cause in refusal) == (True, True), refusal
    assert REGISTRY.get_sample_value("doubtline_config_valid", {"config": "policy"}) == 0
    followed.path.write_text(LENIENT)
    assert followed.poll(8) == [0.6]
    assert caplog.messages[1:] == [f"Reloaded the policy from {followed.path}"]
    assert REGISTRY.get_sample_value("doubtline_config_valid", {"config": "policy"}) == 1


def test_a_file_that_is_still_being_written_is_not_taken(tmp_path):
    followed = Followed(tmp_path / "policy.toml", STRICT)
    for lines in range(1, 4):
        followed.path.write_text("".join(LENIENT.splitlines(keepends=True)[:lines]))
        assert followed.poll(1) == []
    followed.poll(4)
    assert followed == [read_policy(followed.path)]


def test_a_rule_file_that_the_policy_names_is_followed_too(tmp_path):
    followed, rules = Followed(tmp_path / "policy.toml", STRICT), tmp_path / "own.lp"
    followed.path.write_text('actions.rules = ["own.lp"]')
    assert followed.poll(5) == []
    for text in ("% one", "broken(", "% two"):
        rules.write_text(text)
        followed.poll(5)
    assert [each.rule_files["own.lp"] for each in followed] == ["% one", "% two"]


def test_a_policy_edited_under_load_judges_each_answer_wholly_under_one(cluster, workers, tmp_path):
    path, decisions, sent = tmp_path / "policy.toml", {}, []
    for text, decision in ((LENIENT, "HUMAN_IN_THE_LOOP"), (STRICT, "BLOCK")):
        path.write_text(text)
        decisions[Detector(policy=read_policy(path)).digest] = decision

    def load():
        names = [f"c{len(sent) + each}" for each in range(5)]
        send(cluster, [exchange(name)[0] for name in names])
        sent.extend(names)

    worker = workers.start("--role", "claims", "--policy", path)
    load()
    eventually(lambda: events(cluster, "assessments", Assessment), "the first assessment")
    path.write_text(LENIENT)
    eventually(lambda: load() or "Reloaded the policy" in worker.log.read_text(), "the reload")
    load()
    # The worst case: the role that decides has never seen the policy that the first answers were assessed under.
    workers.start("--role", "emotion", "--policy", path)
    eventually(lambda: len(issued(cluster)) >= len(sent), "every verdict")
    found = issued(cluster).values()
    assert sorted(each.conversation_id for each in found) == sorted(sent)
    assert {(each.policy, each.decision) for each in found} == decisions.items()
