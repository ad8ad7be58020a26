from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from doubtline.connectors.llm import sse

VALUES = st.lists(st.text("ab {}:é", max_size=5).map(str.encode), max_size=5)


@given(VALUES, st.sampled_from([b"\n", b"\r\n", b"\r"]), st.sets(st.integers(0, 200)), st.booleans())
def test_a_stream_cut_anywhere_gives_the_same_events(values, newline, cuts, has_mark):
    events = [newline.join([b"data: " + value, b": a comment", b"event: e", b"", b""]) for value in values]
    if has_mark and events:
        events[0] = b"\xef\xbb\xbf" + events[0]
    stream, splitter = b"".join(events), sse.EventSplitter()
    found = [event for start, end in pairwise([0, *sorted(cuts), None]) for event in splitter.add(stream[start:end])]
    assert (found, splitter.unfinished) == (events, b"")
    assert [(sse.name_of(event), sse.data_lines(event)) for event in found] == [(b"e", [value]) for value in values]
    assert sse.map_data_lines(stream, bytes) == stream
    assert sse.data_lines(sse.map_data_lines(stream, bytes.upper)) == [value.upper() for value in values]
