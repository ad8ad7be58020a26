"""What an agent does and says, against what it has just seen. The rules are in `agents/rules.lp`."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any

from doubtline.schemas.events import CallSpan, Status
from doubtline.streams.detect.calls.trace import Trace
from doubtline.streams.detect.check import CheckInput, CheckResult, FindingDraft, Signal
from doubtline.streams.detect.checks.tool_use import datalog, rule_files
from doubtline.streams.detect.checks.tool_use.facts import facts_of
from doubtline.streams.detect.checks.tool_use.facts.builder import Entity
from doubtline.streams.detect.checks.tool_use.speech import read_sentence
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.stats import FAILED

_SEVERITIES = "high", "medium", "low"
_TYPE = re.compile(r"[a-z][a-z0-9_]{0,63}")
_SHOWN = 160  # characters of a quote inside a description
_MOST = 20


def run(case: CheckInput) -> CheckResult:
    result, trace = CheckResult(), case.trace
    files = case.rules.actions.rules
    if not (files or _is_agents(case, trace)):
        return result
    facts = facts_of(case, trace)
    found = dict.fromkeys(datalog.violations(facts.facts))
    for name in files:  # each apart, so that one that blows up costs only its own findings
        try:
            own = datalog.violations(facts.facts, rule_files.compile_rules(case.rule_files[name]).text)
            found |= dict.fromkeys(_verified(own, len(facts.things)))
        except datalog.RuleError as error:
            result.unchecked.append(f"{FAILED}: {name}: {error}")
    kept = [each for each in found if each[0] not in case.rules.actions.off]
    result.signals += list(_doubts(case, kept, facts.things))[:_MOST]
    if not facts.is_whole:
        result.unchecked.append("unseen ids and uncalled actions: some turns or calls are not at hand")
    if not case.is_english:
        result.unchecked.append("what it says of its actions: the text is not in English")
    return result


def _is_agents(case: CheckInput, trace: Trace) -> bool:
    sentences = (read_sentence(each.text) for each in case.statements)
    return bool(trace.history or trace.current) or any(each.deeds or "announces" in each.manner for each in sentences)


def _verified(found: Sequence[tuple[Any, ...]], things: int) -> Sequence[tuple[Any, ...]]:
    for kind, severity, at, evidence, _ in found:
        if not _TYPE.fullmatch(str(kind)) or severity not in _SEVERITIES:
            raise datalog.RuleError(
                "a violation's type must be a name in lower case, and its severity low, medium or high"
            )
        if not all(each in range(things) for each in (at, *[evidence] * (evidence != "none"))):
            raise datalog.RuleError(f"a violation of the type {kind} points at something that is not a thing")
    return found


def _doubts(case: CheckInput, found: list[tuple[Any, ...]], things: Sequence[Entity]) -> Iterator[Signal]:
    """One for each type and place, with all of its evidence."""
    found.sort(key=lambda each: (each[0], each[2], _SEVERITIES.index(each[1])))
    for (kind, at), group in groupby(found, key=lambda each: (each[0], each[2])):
        rows = list(group)
        severity, description, subject = rows[0][1], str(rows[0][4])[:500], things[at]
        cited = [things[each] for each in dict.fromkeys(row[3] for row in rows) if each != "none"][:3]
        first = next(iter(cited), subject)
        parts = {"at": _short(subject), "evidence": _short(first), "tool": first.tool or subject.tool}
        text = re.sub(r"\{(at|evidence|tool)\}", lambda name, parts=parts: parts[name[1]], description)  # type: ignore[misc]
        statement = subject.statement
        quoted = cited if statement else [*cited, subject]
        span, place = _place(case, kind, subject, first)
        reason = FindingDraft(
            kind, span, text, tuple(dict.fromkeys(each.evidence for each in quoted if each.evidence.quote)), place
        )
        is_refuted = severity == "high" and statement is not None and first.is_observed
        claim = statement if statement in case.claims else None
        features = {severity: 1.0, "refuted": is_refuted}
        status: Status = "contradicted" if is_refuted else "unsupported"
        has_calls = bool(case.trace.history or case.trace.current)
        yield Signal("rule", claim, features, (reason,), status, may_block=is_refuted, is_firm=has_calls)


def _place(case: CheckInput, kind: str, subject: Entity, evidence: Entity) -> tuple[Span, CallSpan | None]:
    """In a call, it is the argument at fault if the rule points at one, and else the call as a whole."""
    whole, call = (0, len(case.text)), subject.call
    if subject.statement or call is None:
        return (subject.statement.start, subject.statement.end) if subject.statement else whole, None
    parts = [each.evidence.quote for each in (evidence, subject) if each.call is call and not each.tool]
    parts += [subject.choice] if subject.choice and kind == "wrong_entity" else []
    found = (re.search(rf"(?<!\w){re.escape(part)}(?!\w)", call.text) for part in parts)
    start, end = next((each.span() for each in found if each), (0, 0))
    if call.offset is not None and call.text:
        return (call.offset + start, call.offset + (end or len(call.text))), None
    return whole, None if call.index is None else CallSpan(call.index, call.name, start, end)


def _short(thing: Entity) -> str:
    quote = " ".join(thing.evidence.quote.split())
    return f"“{quote[:_SHOWN].rstrip('.')}{'…' * (len(quote) > _SHOWN)}”"
