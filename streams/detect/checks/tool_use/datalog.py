"""Runs rules over facts with clingo, with a limit on the work.

Grounding a stratified program already gives its one model, so nothing is ever solved.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import lru_cache
from importlib.resources import files
from typing import Any, NamedTuple

import clingo

from doubtline.schemas.errors import DoubtlineError
from doubtline.streams import limits

Fact = tuple[str, tuple[int | str, ...]]
VIOLATION = "violation", 5
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "\0": " "})


class RuleError(DoubtlineError):
    pass


class _OverLimitError(Exception):
    pass


@lru_cache(maxsize=1)
def shipped_text() -> str:
    return (files("doubtline.streams.detect.checks.tool_use") / "rules.lp").read_text(encoding="utf-8")


class _ShippedRule(NamedTuple):
    text: str
    head: str
    needs: frozenset[str]  # predicates without which it cannot fire
    reads: frozenset[str]


@lru_cache(maxsize=1)
def _shipped() -> list[_ShippedRule]:
    """The shipped rules use only plain atoms, so a regex can parse them. clingo's parser would take a second."""
    rules = []
    for text in re.findall(r"(?s)\S.*?\.(?=\s*\n)", re.sub(r"(?m)(?:^|  )%.*", "", shipped_text())):
        bare = re.sub(r"\((?:[^()]|\([^()]*\))*\)", "", re.sub(r'"[^"]*"', "", text))
        head, *body = re.findall(r"(not )?\b([a-z]\w*)", bare)
        rules.append(
            _ShippedRule(
                text,
                head[1],
                frozenset(name for negated, name in body if not negated),
                frozenset(name for _, name in body),
            )
        )
    return rules


@lru_cache(maxsize=512)
def _relevant_rules(present: frozenset[str]) -> tuple[str, frozenset[str]]:
    """The shipped rules that could lead to a violation, given which kinds of fact there are; and what they read.

    clingo takes longer to set a rule up than to run it, and on most turns few of them can fire.
    """
    possible, wanted = set(present), {VIOLATION[0]}
    while new := {rule.head for rule in _shipped() if rule.needs <= possible} - possible:
        possible |= new
    live = [rule for rule in _shipped() if rule.needs <= possible]
    while new := {name for rule in live if rule.head in wanted for name in rule.reads} - wanted:
        wanted |= new
    return "\n".join(rule.text for rule in live if rule.head in wanted), frozenset(wanted)


def by_line(messages: Iterable[str]) -> str:
    def plain(message: str) -> str:
        unsafe = re.findall(r"'(\w+)' is unsafe", message)
        first = re.sub(r"^<\w+>:(\d+):[\d:-]+ (?:error: )?", r"line \1: ", message.strip().splitlines()[0])
        if unsafe:
            return f"{first.partition(': ')[0]}: no plain fact in the rule's body gives a value to {', '.join(unsafe)}"
        return first

    return "\n".join(map(plain, messages))


class _Steps:
    def __init__(self) -> None:
        self.by_line = Counter[int]()
        self._left = limits.RULE_STEPS

    def through(self, line: clingo.Symbol, term: clingo.Symbol) -> clingo.Symbol:
        self.by_line[line.number] += 1
        self._left -= 1
        if self._left < 0:
            raise _OverLimitError
        return term

    def step(self, line: clingo.Symbol, *_: clingo.Symbol) -> clingo.Symbol:
        return self.through(line, _ONE)


_ONE = clingo.Number(1)


def _ground(text: str, steps: _Steps | None) -> clingo.Control:
    messages: list[str] = []
    control = clingo.Control(["--warn=none"], logger=lambda _, message: messages.append(message))
    try:
        control.add("base", [], text)
        control.ground([("base", [])] if steps else [], steps)
    except RuntimeError as error:
        raise RuleError(by_line(messages or [str(error)])) from error
    return control


def check_safety(text: str) -> None:
    """Checks that every variable gets a value, without running the rules."""
    _ground(text, None)


def written(facts: Iterable[Fact]) -> str:
    """The facts as Datalog. Text from a conversation is always quoted and escaped, so it cannot add a rule."""

    def term(value: int | str) -> str:
        return f'"{value.translate(_ESCAPES)}"' if isinstance(value, str) else str(value)

    return "".join(f"{name}({','.join(map(term, terms))}).\n" if terms else f"{name}.\n" for name, terms in facts)


def violations(facts: Sequence[Fact], own: str | None = None) -> list[tuple[Any, ...]]:
    """What the shipped rules conclude, together with `own`, which is one compiled file of a user's rules."""
    if own is None:
        rules, wanted = _relevant_rules(frozenset(name for name, _ in facts))
        if not rules:
            return []
        facts = [fact for fact in facts if fact[0] in wanted]
    else:
        rules = f"{shipped_text()}\n{own}"
    steps = _Steps()
    try:
        control = _ground(written(facts) + rules, steps)
    except _OverLimitError:
        line = steps.by_line.most_common(1)[0][0]
        raise RuleError(f"line {line}: the rule was stopped after {limits.RULE_STEPS:,} steps") from None
    found = sorted(atom.symbol for atom in control.symbolic_atoms.by_signature(*VIOLATION))
    return [tuple(map(_plain, symbol.arguments)) for symbol in found]


def _plain(term: clingo.Symbol) -> int | str:
    if term.type == clingo.SymbolType.Number:
        return term.number
    return term.string if term.type == clingo.SymbolType.String else str(term)
