"""Remembers what was claimed, retrieved, called and returned, and assesses each assistant message."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from doubtline.schemas.events import Assessment, JudgeRequest, Message
from doubtline.schemas.state import Memory
from doubtline.streams.detect.assess import assess, run_checks
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.judge.referral import referral
from doubtline.streams.detector import Detector
from doubtline.streams.steps.branches import Branch, node_of, scope_of


class Assessed(NamedTuple):
    answer: Message
    outputs: list[Assessment | JudgeRequest]
    memory: Memory  # includes this answer; for the last answer, also the messages after it


def step(
    memory: Memory,
    messages: Sequence[Message],
    detector: Detector,
    was_judged: Callable[[Message], bool] = lambda _: False,
) -> Iterator[Assessed]:
    """Assesses each answer of a transcript that has no verdict yet. The others are its history."""
    new = [index for index, sent in enumerate(messages) if sent.gets_verdict and not was_judged(sent)]
    branch, waiting = Branch(memory, messages), set(new)
    latest: tuple[Message, list[Assessment | JudgeRequest]] | None = None
    for index, (message, scope) in enumerate(_with_scopes(messages) if new else ()):
        branch.move_to(message, scope)
        if index not in waiting:
            branch.add(message, scope)
            continue
        assessment, request = _assess(_case(branch, message, detector), scope, detector)
        branch.add(message, scope, assessment)
        latest = message, [assessment, *filter(None, [request])]
        if index != new[-1]:
            yield Assessed(*latest, branch.remembered())
    if latest:
        yield Assessed(*latest, branch.remembered())


def remember(memory: Memory, messages: Sequence[Message]) -> Memory:
    """What `step` would keep of the messages, for when there is no time to assess them."""
    branch = Branch(memory, messages)
    for message, scope in _with_scopes(messages):
        branch.move_to(message, scope)
        branch.add(message, scope)
    return branch.remembered()


def withhold(memory: Memory, message_ids: Sequence[str]) -> Memory:
    """Marks the answers that the user did not receive as they were written."""
    turns = (replace(turn, withheld=True) if turn.message_id in message_ids else turn for turn in memory.turns)
    return replace(memory, turns=tuple(turns))


def cases(messages: Sequence[Message], detector: Detector) -> Iterator[CheckInput]:
    """What the checks would be given for each answer, from a blank state."""
    branch = Branch(Memory(), messages)
    for message, scope in _with_scopes(messages):
        branch.move_to(message, scope)
        if message.gets_verdict:
            yield _case(branch, message, detector)
        branch.add(message, scope)


def _with_scopes(messages: Sequence[Message]) -> list[tuple[Message, str]]:
    """Pairs each message with a scope. A history message takes the scope of the next answer."""
    answers = [sent for sent in messages if sent.gets_verdict]
    scope, scoped = scope_of((answers or messages)[-1]), []
    for message in reversed(messages):
        scope = scope_of(message) if message.gets_verdict else scope
        scoped.append((message, scope))
    return scoped[::-1]


def _case(branch: Branch, message: Message, detector: Detector) -> CheckInput:
    rules = detector.policy.rules_for(message)
    earlier, files = branch.earlier(message, rules), detector.policy.rule_files
    return CheckInput(message, earlier, rules, detector.weights, detector.verifier, files, interrupt=detector.interrupt)


def _assess(case: CheckInput, scope: str, detector: Detector) -> tuple[Assessment, JudgeRequest | None]:
    with detector.snapshot() as snapshot:
        case = dataclasses.replace(case, snapshot=snapshot)
        assessment = assess(case, run_checks(case), detector.basis_with(snapshot))
    parent = next((turn.node for turn in reversed(case.earlier) if turn.node), None)
    assessment = replace(assessment, node=node_of(case.message, scope), parent=parent)
    return assessment, referral(case, assessment) if detector.judge else None
