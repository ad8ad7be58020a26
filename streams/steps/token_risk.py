"""Watches the tokens of answers in flight, and warns once when an answer's window first turns risky."""

from doubtline.schemas.events import Assessment, Feeling, Finding, Scores, TokenChunk, Unchecked, Verdict, subject_of
from doubtline.schemas.state import Window, Windows
from doubtline.streams import limits
from doubtline.streams.detect import confidence
from doubtline.streams.detector import Detector
from doubtline.streams.verdicts import make_verdict

_MIN_TOKENS = 8  # An answer's first tokens only choose a phrasing, so they never warn on their own.


def step(state: Windows, chunk: TokenChunk, detector: Detector) -> tuple[Windows, list[Verdict]]:
    rules = detector.policy.rules_for(chunk)
    settings = rules.tokens
    others = [answer for answer in state.answers if answer.message_id != chunk.message_id]
    window = next(
        (answer for answer in state.answers if answer.message_id == chunk.message_id), Window(chunk.message_id)
    )
    logprobs, starts, ends = list(window.logprobs), list(window.starts), []
    position = chunk.offset
    for index, token in enumerate(chunk.tokens, chunk.index):
        start, position = position, position + len(token.text)
        if index >= window.seen and confidence.is_usable(token.logprob):
            logprobs.append(token.logprob)
            starts.append(start)
            ends.append(position)

    warnings = []
    if ends and rules.checks.tokens and not window.warned and not confidence.are_logits(chunk.tokens):
        scores = confidence.windows(logprobs, settings.method, settings.window)
        for index, end in enumerate(ends, len(window.logprobs)):
            if index + 1 >= min(_MIN_TOKENS, settings.window) and scores[index] < settings.warn_below:
                start = starts[max(0, index + 1 - settings.window)]
                warnings.append(_warning(chunk, float(scores[index]), start, end, detector))
                break

    # A finished answer's entry stays until newer answers evict it, so that a repeated chunk cannot warn again.
    kept = 0 if chunk.final else settings.window
    seen = max(window.seen, chunk.index + len(chunk.tokens))
    tail = slice(max(0, len(logprobs) - kept), None)
    window = Window(chunk.message_id, seen, tuple(logprobs[tail]), tuple(starts[tail]), window.warned or bool(warnings))
    return Windows((*others, window)[-limits.ANSWERS_IN_FLIGHT :]), warnings


def _warning(chunk: TokenChunk, score: float, start: int, end: int, detector: Detector) -> Verdict:
    reason = f"Token confidence fell to {score:.0%} ({confidence.band(score)} risk) while the answer was being written."
    assessment = Assessment(
        **subject_of(chunk),
        chain="",
        basis="tokens",
        risk=round(1 - score, 4),
        findings=(Finding("tokens", "low_confidence", "medium", start, end, reason),),
        scores=Scores(token_confidence=round(score, 4)),
        unchecked=(Unchecked("claims", "the answer is still being written"),),
    )
    return make_verdict(assessment, "HUMAN_IN_THE_LOOP", Feeling("UNCERTAIN", 0.0, False), "token", detector)
