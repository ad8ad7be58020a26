"""Which answers go to the judge, and with how much of their conversation."""

import hashlib
from collections.abc import Iterator

from msgspec.structs import replace

from doubtline.schemas.events import Assessment, JudgeInput, JudgeRequest
from doubtline.streams.detect.calls.outcomes import outcome_of
from doubtline.streams.detect.check import CheckInput

_MIN_CHARACTERS = 200  # A text cut to fewer characters tells the judge nothing.
_MAX_CHUNKS, _MAX_CALLS = 200, 50  # With more, each would be cut too short to read.


def referral(case: CheckInput, assessment: Assessment) -> JudgeRequest | None:
    rules, settings = case.rules, case.rules.judge
    is_settled = rules.block and assessment.blocking_risk >= rules.block_at
    draw = int.from_bytes(hashlib.sha256(case.message.chain.encode()).digest()[:4]) / 2**32
    is_in_doubt = assessment.risk >= min(settings.doubt_from, rules.review_at) and not is_settled
    has_substance = bool(case.claims or case.message.tool_calls or assessment.findings)
    asks = rules.checks.judge and has_substance and (is_in_doubt or draw < settings.sample)
    # Other samples can only test what the model said from its own knowledge.
    is_recall = not (case.message.alternatives or case.retrieval.current) and all(
        turn.role != "tool" for turn in case.earlier
    )
    has_unchecked = any(claim.status == "unchecked" for claim in assessment.claims)
    draws = settings.alternatives if rules.checks.samples and is_recall and has_unchecked else 0
    if not (asks or draws):
        return None
    own = list(_current_inputs(case))
    whole = [*_earlier_inputs(case), *own]
    shown = _fitted(whole, len(own), settings.characters)
    is_whole = (
        shown == whole
        and len(case.message.context or ()) <= _MAX_CHUNKS
        and len(case.message.tool_calls) <= _MAX_CALLS
        and len(case.earlier) == case.message.turn
        and not any(turn.shortened for turn in case.earlier)
        and not case.lacks_evidence
    )
    return JudgeRequest(assessment.conversation_id, assessment, tuple(shown), is_whole, asks, draws)


def _earlier_inputs(case: CheckInput) -> Iterator[JudgeInput]:
    calls = case.trace.history
    results = {call.result_turn: call for call in calls if call.result is not None}
    for turn in case.earlier:
        source = f"turn {turn.turn}"
        for number, document in enumerate(turn.context, 1):
            yield JudgeInput(f"{source} context {document.id or number}", "context", document.text)
        if call := results.get(turn.turn):
            has_failed = outcome_of(call.result or "", call.reading).failed
            yield JudgeInput(f"{source} ({call.name} result)", "error" if has_failed else "result", turn.text)
        elif turn.text:
            yield JudgeInput(source, turn.role, turn.text)
        yield from (JudgeInput(f"{source} ({call.name} call)", "call", call.arguments) for call in turn.tool_calls)


def _current_inputs(case: CheckInput) -> Iterator[JudgeInput]:
    message = case.message
    if message.context is not None and not any(chunk.text.strip() for chunk in message.context):
        yield JudgeInput("context", "empty retrieval", "")
    for number, document in enumerate((message.context or ())[:_MAX_CHUNKS], 1):
        yield JudgeInput(f"context {document.id or number}", "context", document.text)
    if message.reasoning:
        yield JudgeInput("its reasoning", "reasoning", message.reasoning)
    yield from (
        JudgeInput(f"this {call.name} call", "action", call.arguments) for call in message.tool_calls[:_MAX_CALLS]
    )
    yield JudgeInput("its answer", "answer", message.content)


def _fitted(inputs: list[JudgeInput], own: int, room: int) -> list[JudgeInput]:
    """Fits the inputs into `room` characters. The answer, which is last, gets at most half.

    The oldest inputs are dropped first, but never the last `own`. Then the longest are cut to the same length.
    """
    *others, answer = inputs
    answer = replace(answer, text=answer.text[: room // 2])
    room -= len(answer.text)
    others = others[-max(own - 1, room // _MIN_CHARACTERS, 1) :]
    longest = room
    for index, size in enumerate(sizes := sorted(len(other.text) for other in others)):
        longest = room // (len(sizes) - index)
        if size > longest:
            break
        room -= size
    return [*(replace(other, text=other.text[:longest]) for other in others), answer]
