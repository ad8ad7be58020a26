from hypothesis import given
from hypothesis import strategies as st

from doubtline.streams.engines.faust.cursor import Cursor

END = 30
OFFSETS = st.integers(0, END - 1)


@given(st.sets(OFFSETS), st.lists(st.lists(OFFSETS, max_size=40), max_size=4))
def test_every_record_is_met_once_and_in_order_whatever_the_first_fetches_bring(log, faulty):
    cursor, met, buffered = Cursor(0), [], []

    def fetch():
        offsets = faulty.pop() if faulty else range(cursor.next, END)
        buffered.extend(each for each in offsets if each in log)

    def mend(seen, now):
        cursor.resume_at(min((each for each in log if each >= cursor.next), default=END), now)
        if cursor.next < seen:
            fetch()

    fetch()
    for now in (tick / 10 for tick in range(2000)):
        if buffered:
            offset = buffered.pop(0)
            if cursor.is_gap(offset, now):
                mend(offset, now)
            if offset == cursor.next:
                met.append(offset)
                cursor.next += 1
        elif cursor.is_stuck(END, now):
            mend(END, now)
    assert (met, cursor.next) == (sorted(log), END)


def test_the_broker_is_asked_once_for_a_run_of_stale_records():
    cursor = Cursor(5)
    assert cursor.is_gap(8, 0)
    cursor.resume_at(5, 0)
    assert [cursor.is_gap(8, now) for now in (0, 1, 3)] == [False, False, True]
