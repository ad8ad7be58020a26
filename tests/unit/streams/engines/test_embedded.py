import tarfile
from contextlib import closing

import pytest

from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Token, TokenChunk
from doubtline.streams.engines.embedded.engine import Engine
from doubtline.streams.engines.embedded.store import StateStore
from helpers.talk import FIXTURES, bot, messages, types, user, verdicts

ASK, SAID, DRIFTED = user("How much is the deposit?"), bot("The deposit is $500."), bot("The deposit is $750.")


@pytest.fixture
def replay(tmp_path, fast):
    def run(*turns, **row):
        with closing(StateStore(tmp_path / "state")) as store:
            issued = list(Engine(store, fast).replay(messages(*turns, **row)))
            store.commit()
            return issued

    return run


def test_a_conversation_that_grows_between_runs_gets_the_verdicts_of_one_run(replay, fast):
    turns = ASK, SAID, ASK, DRIFTED, user("Thanks"), bot("Any time.")
    assert [verdict for count in (2, 2, 5, 6) for verdict in replay(*turns[:count])] == verdicts(fast, *turns)


def test_a_regenerated_answer_is_a_sibling_and_its_branch_can_be_left_again(replay, fast):
    replay(ASK, SAID)
    assert [each.decision for each in replay(ASK, DRIFTED)] == ["ALLOW"]
    assert replay(ASK, SAID, ASK, SAID) == verdicts(fast, ASK, SAID, ASK, SAID)[1:]


def test_conversations_do_not_mix(replay):
    replay(ASK, SAID, id="one")
    assert [each.decision for each in replay(user("Hi"), bot("Hello."), ASK, DRIFTED, id="two")] == ["ALLOW"] * 2


def test_token_windows_are_stored_between_chunks(tmp_path, fast):
    stages = []
    for index in (0, 5, 10):
        chunk = TokenChunk(
            conversation_id="c", message_id="m", turn=1, index=index, offset=index, tokens=(Token("a", -2),) * 5
        )
        with closing(StateStore(tmp_path)) as store:
            stages.append([verdict.stage for verdict in Engine(store, fast).process(chunk)])
            store.commit()
    assert stages == [[], ["token"], []]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_state_of_each_format_opens_whole(tmp_path, replay, version):
    with tarfile.open(FIXTURES / f"state-{version}.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    assert replay(ASK, SAID, ASK, DRIFTED, id="kept") == []
    [verdict] = replay(ASK, SAID, ASK, DRIFTED, user("Thanks"), bot("Any time."), id="kept")
    assert verdict.turn == 5
    assert verdict.emotion.bias < 0
    assert "numeric_drift" in types(replay(ASK, SAID, ASK, bot("The deposit is $900."), id="kept")[0])


def test_a_folder_that_is_in_use_foreign_or_newer_is_refused(tmp_path):
    with closing(StateStore(tmp_path / "state")), pytest.raises(DoubtlineError, match="another replay"):
        StateStore(tmp_path / "state")
    with pytest.raises(DoubtlineError, match="neither a state folder nor an empty one"):
        StateStore(tmp_path)
    (tmp_path / "state" / "doubtline-state").write_text("4\n")
    with pytest.raises(DoubtlineError, match="format 4"):
        StateStore(tmp_path / "state")
