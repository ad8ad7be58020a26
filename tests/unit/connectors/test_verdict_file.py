from contextlib import closing

import pytest

from doubtline.connectors.verdict_file import VerdictFile, to_line
from doubtline.connectors.wording import AnswerTexts
from doubtline.streams.engines.embedded.store import StateStore
from helpers.talk import bot, user, verdicts


def crash(_):
    raise KeyboardInterrupt


@pytest.mark.parametrize("share_written", [0, 0.2, 0.5, 0.9, 1])
@pytest.mark.parametrize("resumed_to", ["first", "second"])
def test_a_crash_at_any_byte_loses_and_repeats_nothing(tmp_path, fast, share_written, resumed_to):
    issued = verdicts(fast, *[user("Hi"), bot("Hello.")] * 3)
    lines = [to_line(verdict) for verdict in issued]
    first = tmp_path / "first"
    with closing(StateStore(tmp_path / "state")) as store:
        with closing(VerdictFile(store, first, list)) as file:
            file.commit(issued[:1])
        with closing(VerdictFile(store, first, crash)) as file, pytest.raises(KeyboardInterrupt):
            file.commit(issued[1:])
    first.write_bytes(first.read_bytes()[: len(lines[0]) + int(share_written * len(b"".join(lines[1:])))])

    with (
        closing(StateStore(tmp_path / "state")) as store,
        closing(VerdictFile(store, tmp_path / resumed_to, list)) as file,
    ):
        file.recover()
    assert b"".join((tmp_path / name).read_bytes() for name in sorted({"first", resumed_to})) == b"".join(lines)


@pytest.mark.parametrize("bytes_lost", [0, 1, 100, 500])
def test_a_sheet_recovers_with_its_text(tmp_path, fast, bytes_lost):
    issued, sheet = verdicts(fast, *[user("Hi"), bot("Hello.")] * 3), tmp_path / "out.csv"
    wordings = {each.message_id: AnswerTexts("Hi", "Hello,\n“you”.", "") for each in issued}
    with closing(StateStore(tmp_path / "state")) as store:
        with closing(VerdictFile(store, sheet, crash)) as file, pytest.raises(KeyboardInterrupt):
            file.commit(issued, wordings)
        whole = sheet.read_bytes()
        sheet.write_bytes(whole[: len(whole) - bytes_lost])
        with closing(VerdictFile(store, sheet, list)) as file:
            file.recover()
    assert sheet.read_bytes() == whole
