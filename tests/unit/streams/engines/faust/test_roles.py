import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from doubtline.schemas import codec
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Forget, Transcript, Verdict
from doubtline.streams import limits
from doubtline.streams.detector import Detector
from doubtline.streams.engines.cipher import PLAIN, Cipher
from doubtline.streams.engines.faust.records import RecordError, read_record
from doubtline.streams.engines.faust.roles import CLAIMS, EMOTION
from doubtline.streams.engines.faust.rows import Row, pack, unpack
from helpers.live import embedded, requests, traffic
from helpers.talk import bot, messages, system, user

KEYED, DETECTOR = Cipher("correct horse"), Detector()
TRAFFIC = traffic(1, answers=8)


class Pipeline:
    def __init__(self):
        self.rows = {role: Row(role.state()) for role in (CLAIMS, EMOTION)}

    def feed(self, *events):
        for role in self.rows:
            outputs = []
            for event in events:
                for row, made in role.advance(self.rows[role], event, DETECTOR, 0.0):
                    self.rows[role] = unpack(pack(row, b"c", KEYED), b"c", KEYED, role.state)
                    outputs += made
            events = outputs
        return [each for each in events if isinstance(each, Verdict)]


@pytest.fixture(scope="module")
def once_each():
    return list(embedded(TRAFFIC).values())


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 7), st.integers(0, 7)), max_size=6))
def test_repeats_at_any_later_point_change_nothing(once_each, repeats):
    mixed = [[each] for each in TRAFFIC]
    for first, second in repeats:
        mixed[max(first, second)].append(TRAFFIC[min(first, second)])
    assert Pipeline().feed(*(each for some in mixed for each in some)) == once_each


def test_a_transcript_longer_than_the_list_of_recent_answers_is_judged_once(monkeypatch):
    monkeypatch.setattr(limits, "RECENT_ANSWERS", 16)
    turns = [each for _ in range(limits.RECENT_ANSWERS + 20) for each in (user("Hi"), bot("Hello."))]
    transcript, pipeline = Transcript("test", tuple(messages(*turns))), Pipeline()
    assert [len(pipeline.feed(transcript)) for _ in range(2)] == [limits.RECENT_ANSWERS + 20, 0]


@pytest.mark.parametrize("began", [1e9, 1.9e9, 4e9])
def test_after_an_order_a_repeat_stays_forgotten_and_a_new_answer_is_judged_whatever_its_time(began):
    pipeline, order = Pipeline(), Forget("c0", 1.9e9, {"messages": 4})
    pipeline.feed(*TRAFFIC[:4], order)
    assert pipeline.feed(*TRAFFIC[:4]) == []
    assert all(row.state == role.state() for role, row in pipeline.rows.items())
    later = requests("c0", user("Hi"), bot("Hello."), began=began)
    assert pipeline.feed(*later) == list(embedded(later).values())
    pipeline.feed(order)
    assert all(row.state != role.state() for role, row in pipeline.rows.items()), "a second copy erases nothing"


def test_an_order_of_an_earlier_format_still_goes_by_event_time():
    pipeline = Pipeline()
    pipeline.feed(*TRAFFIC[:4], Forget("c0", 1.9e9))
    assert pipeline.feed(*TRAFFIC) == []
    assert all(row.state == role.state() for role, row in pipeline.rows.items())
    later = requests("c0", user("Hi"), bot("Hello."), began=2e9)
    assert pipeline.feed(*later) == list(embedded(later).values())


def test_a_history_that_is_resent_after_forgetting_is_not_judged_again():
    def live(*turns, time):
        return Transcript("test", tuple(messages(*turns, time=time)))

    pipeline, turns = Pipeline(), (user("Hi"), bot("Hello."), user("Bye"), bot("Goodbye."))
    pipeline.feed(live(*turns[:2], time=1), Forget("test", 2))
    assert [each.turn for each in pipeline.feed(live(*turns, time=3))] == [3]


@pytest.mark.parametrize("opening", [[system("It is 10:01.")], [system("It is 10:00.")], []])
def test_context_outlives_a_changed_prompt_or_a_trimmed_history(opening):
    told = user("Terms?"), bot("Here they are.", context=["The late fee is $40."])
    pipeline = Pipeline()
    pipeline.feed(*requests("c", system("It is 10:00."), user("Hi"), bot("Hello."), *told))
    [verdict] = pipeline.feed(requests("c", *opening, *told, user("So?"), bot("The late fee is $75."))[-1])
    assert verdict.findings[0].evidence[0].quote == "The late fee is $40."


@pytest.mark.parametrize(
    ("change", "cause"),
    [({"turn": -1}, "negative"), ({"time": float("nan")}, "not a number"), ({"message_id": "m" * 300}, "longer")],
)
def test_values_that_would_spoil_a_table_are_refused(change, cause):
    transcript = Transcript("c0", (replace(TRAFFIC[0].messages[-1], **change),))
    with pytest.raises(RecordError, match=cause):
        read_record(b"c0", codec.encode(transcript), Transcript)


@given(st.binary(min_size=8, max_size=50), st.data())
def test_a_sealed_value_opens_only_whole_and_in_its_own_row(value, data):
    sealed = KEYED.seal(value, b"row")
    assert value not in sealed
    assert KEYED.open(sealed, b"row") == value
    damaged = bytearray(sealed)
    damaged[data.draw(st.integers(1, len(sealed) - 1))] ^= 1
    for cipher, stored, row in ((KEYED, sealed, b"other"), (KEYED, bytes(damaged), b"row"), (PLAIN, sealed, b"row")):
        with pytest.raises(DoubtlineError):
            cipher.open(stored, row)
