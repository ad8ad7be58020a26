"""Finds the figures that are neither in the conversation nor derived from it."""

import re
from collections import defaultdict

from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.text.compare import derivable, is_aggregate
from doubtline.streams.detect.text.values import Kind, Value

_RESULT_CHARS = 20_000  # Only this much of the latest results is searched for numbers that an answer may add up.
_NUMBER = re.compile(r'(?:"?([A-Za-z_]{1,40})"?: ?|(?<![\w.:/-]))(\d{1,12}(?:\.\d+)?)(?:[KMGT]i?B?)?(?![\w:/-])')
_UTC_MINUTES = re.compile(r"\d:(\d\d)(?::\d\d)?(?:Z|[+-]\d| ?UTC)")


def is_unfounded(value: Value, case: CheckInput) -> bool:
    """Small counts and rough figures are never unfounded, since they mostly describe the answer itself."""
    is_exact = value.kind in (Kind.AMOUNT, Kind.TIME) and value.is_specific and not (value.rough or value.spelled)
    if not is_exact or case.evidence.backing(value):
        return False
    case.interrupt()
    asked_at = case.trace.requests[-1].turn if case.trace.requests else -1
    results = "\n".join(call.result or "" for call in case.trace.history if call.turn > asked_at)[-_RESULT_CHARS:]
    columns = defaultdict(list)
    for key, number in _NUMBER.findall(results):
        columns[key].append(float(number))
    if value.kind == Kind.TIME:  # In another time zone, a time keeps its minutes.
        is_converted = value.readings[0][1] in map(int, _UTC_MINUTES.findall(results))
    else:
        is_converted = is_aggregate(value, columns.values())
    # An answer may work in steps, so its other figures are operands too. The latest evidence comes first.
    own = [other for claim in case.claims for other in claim.values if other != value and other.is_specific]
    known = list(case.evidence.values)[::-1]
    return not (is_converted or derivable(value, known) or derivable(value, [*own, *known]))
