"""Asks the verifier whether what an agent says or calls fits what led to it.

Most rules read English by its wording, so they miss some faults and misread some honest messages. The verifier's
opinion raises or lowers their risks, and can flag a message that no rule does.
"""

from dataclasses import replace

from doubtline.schemas.events import Evidence
from doubtline.streams.detect.calls.outcomes import QUOTE_CHARS, is_error, outcome_of
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use.facts.builder import FactBuilder
from doubtline.streams.detect.checks.tool_use.transcript import ActionTranscript, transcript_of
from doubtline.streams.detect.marks import aligned
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.ports.verifier import Prediction

ACTION = "action"  # the family of these signals
_UNNAMED_TYPE = "doubtful_action"  # the type of finding where no rule names the fault
_EXACT_TYPES = "fabricated_value", "unknown_tool"  # These rules compare values, which the verifier does less well.
# The share of the results that the verifier must see to give an opinion, and to overrule a rule that saw them all.
_SEEN_TO_FLAG, _SEEN_TO_OVERRULE = 0.6, 0.9
_SURE = 0.9  # the verifier's probability, of a fault or of none


def weigh(case: CheckInput, result: CheckResult, builder: FactBuilder, signals: list[Signal]) -> list[Signal]:
    """The built-in rules' signals, with the verifier's opinion in those that rest on wording."""
    exact = [each for each in signals if each.reasons[0].type in _EXACT_TYPES]
    by_wording = [each for each in signals if each.reasons[0].type not in _EXACT_TYPES]
    may_flag = builder.has_tools and _UNNAMED_TYPE not in case.rules.actions.off and _may_go_wrong(case)
    is_readable = case.is_english and builder.is_whole and not builder.unread
    if not (case.model and case.model.is_trained and is_readable and (by_wording or may_flag)):
        return signals
    transcript = transcript_of(case)
    if transcript.seen < (_SEEN_TO_OVERRULE if by_wording else _SEEN_TO_FLAG):
        return signals
    [prediction] = result.read(case.model.read, [transcript.pair])
    # In a long run, the reason for what looks odd is often in a turn that the verifier did not read.
    unread = 1 - min(1, len(transcript.pair[0]) / max(1, sum(len(turn.text) for turn in case.earlier)))
    features = {"rule": 1.0} if by_wording else {"partial_view": unread}
    weighed = [
        replace(
            each, family=ACTION, features={**each.features, **features}, prediction=prediction, pair=transcript.pair
        )
        for each in by_wording or [_unnamed_fault(case, transcript, prediction)]
    ]
    return [*exact, *weighed, *_still_refuted(by_wording, prediction.labels.contradiction)]


def _still_refuted(signals: list[Signal], fault: float) -> list[Signal]:
    """A result that refutes the answer asks for a review unless the verifier is sure of no fault.

    If the verifier is sure of one, the rule keeps its own risk, and may block.
    """
    refuted = [each for each in signals if each.may_block and fault > 1 - _SURE]
    return refuted if fault > _SURE else [each.as_restated() for each in refuted]


def _may_go_wrong(case: CheckInput) -> bool:
    """A read-only call needs no check, unless it follows an error or a plan, or repeats a call."""
    trace = case.trace
    if not trace.current:
        return bool(case.statements)
    is_routine = all(call.reading.effect == "read" and not trace.is_repeat(call) for call in trace.current)
    return not is_routine or bool(trace.thoughts) or any(map(is_error, trace.history[-1:]))


def _unnamed_fault(case: CheckInput, transcript: ActionTranscript, prediction: Prediction) -> Signal:
    """The verifier gives no reason, so the finding quotes what it read, for a moderator to compare."""
    trace, whole = case.trace, (0, len(case.text))
    quotes = [
        Evidence(f"turn {call.result_turn} ({call.name} result)", outcome_of(call.result, call.reading).quote)
        for call in trace.history[-1:]
        if call.result
    ]
    quotes += [Evidence(f"turn {each.turn}", each.text.strip()[-QUOTE_CHARS:]) for each in trace.requests[-1:]]
    quotes += [Evidence("its reasoning", each.strip()[-QUOTE_CHARS:]) for each in trace.thoughts[-1:]]
    evidence = tuple(each for each in quotes if each.quote)
    if trace.current:
        call = next((each for each in trace.current if each.reading.effect != "read"), trace.current[0])
        text = f"Its call of {call.name} does not seem to follow from what it was asked and shown."
        span, call_span = call.place(case.text)
        return Signal(ACTION, None, {}, (FindingDraft(_UNNAMED_TYPE, span, text, evidence, call_span),), "unsupported")
    statement = _most_marked(transcript, prediction)
    text = "This does not seem to follow from the calls that it made and their results."
    finding = FindingDraft(_UNNAMED_TYPE, (statement.start, statement.end) if statement else whole, text, evidence)
    return Signal(ACTION, statement if statement in case.claims else None, {}, (finding,), "unsupported")


def _most_marked(transcript: ActionTranscript, prediction: Prediction) -> Statement | None:
    def highest(statement: Statement) -> float:
        places = aligned(transcript.pair[1], statement.quote)
        return max((mark.probability for mark in prediction.marks if mark.end - 1 in places), default=0.0)

    return max(transcript.statements, key=highest, default=None)
