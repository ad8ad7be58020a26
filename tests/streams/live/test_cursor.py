from hypothesis import given
from hypothesis import strategies as st

from doubtline.streams.live.cursor import Arrival, Cursor


@given(st.sets(st.integers(0, 40), min_size=1), st.sets(st.integers(0, 40)), st.sets(st.integers(0, 40)))
def test_every_record_is_met_once_and_in_order_though_the_first_fetch_drops_and_repeats(log, dropped, repeated):
    cursor, met, end = Cursor(0), [], max(log) + 1
    buffered = [each for each in sorted(log - dropped) for _ in range(1 + (each in repeated))]
    # A repeat of the record that showed a gap looks like the rewind's own, so those come only before any gap.
    first_gap = min(dropped & log, default=end)
    buffered = [each for index, each in enumerate(buffered) if each < first_gap or each not in buffered[:index]]

    def rewind():
        buffered.extend(each for each in sorted(log) if each >= cursor.next)

    while buffered or cursor.next < end:
        if not buffered and cursor.needs_rewind(end):
            rewind()
        elif buffered:
            offset = buffered.pop(0)
            arrival = cursor.meet(offset)
            if arrival is Arrival.GAP:
                rewind()
            elif arrival is Arrival.NEXT:
                met.append(offset)
                cursor.next = offset + 1
    assert met == sorted(log)


def test_a_gap_at_the_end_is_believed_after_one_rewind():
    cursor = Cursor(5)
    assert [cursor.needs_rewind(8), cursor.needs_rewind(8), cursor.next] == [True, False, 8]
