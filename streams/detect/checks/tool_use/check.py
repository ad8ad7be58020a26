"""Checks what an agent does and says against what it has just seen. The rules are in rules.lp."""

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import Any

from doubtline.schemas.events import CallSpan, Status
from doubtline.streams.detect.check import CheckInput
from doubtline.streams.detect.checks.tool_use import datalog, rule_files, second_opinion
from doubtline.streams.detect.checks.tool_use.facts import facts_of
from doubtline.streams.detect.checks.tool_use.facts.builder import Entity
from doubtline.streams.detect.checks.tool_use.speech import read_sentence
from doubtline.streams.detect.signals import CheckResult, FindingDraft, Signal
from doubtline.streams.detect.text.segments import Span
from doubtline.streams.stats import FAILED

_SEVERITIES = "high", "medium", "low"
_TYPE = re.compile(r"[a-z][a-z0-9_]{0,63}")
# These keep a verdict short enough to read, whatever a user's rules conclude.
_MAX_SIGNALS, _MAX_QUOTES, _QUOTE_CHARS, _DESCRIPTION_CHARS = 20, 3, 160, 500


def run(case: CheckInput) -> CheckResult:
    result, settings = CheckResult(), case.rules.actions
    has_calls = bool(case.trace.history or case.trace.current)
    if not (has_calls or settings.rules or _claims_an_action(case)):
        if case.message.offered_tools and not case.is_english:
            result.unchecked.append(_unread_note({"its answer"}))
        return result
    builder = facts_of(case, case.trace)
    built_in = dict.fromkeys(datalog.violations(builder.facts))
    added: dict[tuple[Any, ...], None] = {}
    for name in settings.rules:  # Each file runs alone, so one that fails loses only its own findings.
        try:
            own = datalog.violations(builder.facts, rule_files.compile_rules(case.rule_files[name]).text)
            added |= {
                violation: None for violation in _validated(own, len(builder.entities)) if violation not in built_in
            }
        except datalog.RuleError as error:
            result.unchecked.append(f"{FAILED}: {name}: {error}")

    def signals_of(violations: Iterable[tuple[Any, ...]]) -> list[Signal]:
        kept = [violation for violation in violations if violation[0] not in settings.off]
        return list(islice(_signals(case, kept, builder.entities, has_calls), _MAX_SIGNALS))

    # The verifier knows nothing of a user's own rules, so it does not weigh their signals.
    result.signals += [*second_opinion.weigh(case, result, builder, signals_of(built_in)), *signals_of(added)]
    if not builder.is_whole:
        result.unchecked.append("unseen ids and uncalled actions: some turns or calls are not at hand")
    if builder.unread:
        result.unchecked.append(_unread_note(builder.unread))
    return result


def _unread_note(kinds: set[str]) -> str:
    return f"the wording of {' and '.join(sorted(kinds))}: not in English, so only calls, ids and repeats were checked"


def _claims_an_action(case: CheckInput) -> bool:
    sentences = (read_sentence(statement.text) for statement in case.statements)
    return any(sentence.actions or "announces" in sentence.flags for sentence in sentences)


def _validated(violations: Sequence[tuple[Any, ...]], entities: int) -> Sequence[tuple[Any, ...]]:
    for kind, severity, at, evidence, _ in violations:
        if not _TYPE.fullmatch(str(kind)) or severity not in _SEVERITIES:
            raise datalog.RuleError(
                "a violation's type must be a name in lower case, and its severity low, medium or high"
            )
        if at not in range(entities) or (evidence != "none" and evidence not in range(entities)):
            raise datalog.RuleError(f"a violation of the type {kind} points at something that is not a thing")
    return violations


def _signals(
    case: CheckInput, violations: list[tuple[Any, ...]], entities: Sequence[Entity], has_calls: bool
) -> Iterator[Signal]:
    """One signal for each type of violation and place, with all of its evidence."""
    violations.sort(key=lambda row: (row[0], row[2], _SEVERITIES.index(row[1])))
    for (kind, at), group in groupby(violations, key=lambda row: (row[0], row[2])):
        rows = list(group)
        _, severity, _, _, description = rows[0]
        subject, statement = entities[at], entities[at].statement
        cited = [entities[index] for index in dict.fromkeys(row[3] for row in rows) if index != "none"][:_MAX_QUOTES]
        first = next(iter(cited), subject)
        quoted = cited if statement else [*cited, subject]
        evidence = tuple(dict.fromkeys(entity.evidence for entity in quoted if entity.evidence.quote))
        span, call_span = _place(case, kind, subject, first)
        finding = FindingDraft(kind, span, _filled_in(str(description), subject, first), evidence, call_span)
        is_refuted = severity == "high" and statement is not None and first.is_observed
        claim = statement if statement in case.claims else None
        status: Status = "contradicted" if is_refuted else "unsupported"
        features = {severity: 1.0, "refuted": is_refuted}
        yield Signal("rule", claim, features, (finding,), status, may_block=is_refuted, is_firm=has_calls)


def _filled_in(description: str, subject: Entity, evidence: Entity) -> str:
    parts = {"at": _short_quote(subject), "evidence": _short_quote(evidence), "tool": evidence.tool or subject.tool}
    return re.sub(r"\{(\w+)\}", lambda name: parts.get(name[1], name[0]), description[:_DESCRIPTION_CHARS])


def _place(case: CheckInput, kind: str, subject: Entity, evidence: Entity) -> tuple[Span, CallSpan | None]:
    """Where the fault is. In a call, that is the argument if the rule points at one, and otherwise the whole call."""
    whole, call = (0, len(case.text)), subject.call
    if subject.statement or call is None:
        return (subject.statement.start, subject.statement.end) if subject.statement else whole, None
    parts = [entity.evidence.quote for entity in (evidence, subject) if entity.call is call and not entity.tool]
    if subject.choice and kind == "wrong_entity":
        parts.append(subject.choice)
    matches = (re.search(rf"(?<!\w){re.escape(part)}(?!\w)", call.text) for part in parts)
    return call.place(case.text, *next((match.span() for match in matches if match), (0, 0)))


def _short_quote(entity: Entity) -> str:
    quote = " ".join(entity.evidence.quote.split())
    return f"“{quote[:_QUOTE_CHARS].rstrip('.')}{'…' if len(quote) > _QUOTE_CHARS else ''}”"
