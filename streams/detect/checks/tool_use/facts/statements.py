"""What the response says, and how it reasoned."""

import re

from doubtline.streams.detect.calls.records import marks_of
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import class_of_stem, stems, verbs_in
from doubtline.streams.detect.checks.grounding.support import supports_of
from doubtline.streams.detect.checks.tool_use import options, speech
from doubtline.streams.detect.checks.tool_use.facts.builder import FactBuilder
from doubtline.streams.detect.checks.tool_use.figures import reckons, worked_out
from doubtline.streams.detect.checks.tool_use.goal import read_request
from doubtline.streams.detect.checks.tool_use.identifiers import Seen, is_coded
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import sentences
from doubtline.streams.detect.text.values import Kind
from doubtline.streams.detect.text.words import share, terms

_SENTENCES, _THOUGHTS = 60, 30  # the first of the answer, and the last of the reasoning
_CITED = re.compile(
    r"(?<!\w)['\"“‘`]([^'\"”’`]{4,80})['\"”’`](?!\w)|\b(\w+_\w+|[\w-]+/[\w./-]+\.\w+|(?:1[6-9]|20)\d\d(?![\d.,]\d))\b"
)
_PERSONAL = re.compile(r"\b(?:I|[Ww]e)\b|^\W*(?:\w+[,!] )?(?i:your?|it|that)\b")
_FROM_PASSAGES = 0.5  # of a sentence's words
_STATES = "scheduled", "booked", "reserved", "registered", "held", "charged", "billed", "paid"
_AS_EXAMPLE = re.compile(r"\b(?:like|e\.g|example|format|such as)\b", re.I)
_OF_NO_OBJECT = frozenset(stems("anything everything yet today now right away directly actually really"))


def write(builder: FactBuilder) -> None:
    trace, text = builder.trace, builder.case.text
    builder.flags(writes_text=re.search(r"```|^>|:\s*\n", text, re.M) and not trace.history)
    for reasoning in trace.thoughts:
        tail = reasoning[-6000:]
        spans = [span for line in re.finditer(r".+", tail) for span in sentences(tail, *line.span())]
        for start, end in spans[-_THOUGHTS:]:
            _sentence(builder, "thought", builder.thing("its reasoning", tail[start:end]), tail[start:end])
            _clauses(builder, tail[start:end], None)
    unfounded = _unfounded_figures(builder)
    if any(unfounded.values()):
        builder.flags(reckons=reckons(text, trace.requests[-1].text if trace.requests else ""))
    for statement in builder.case.statements[:_SENTENCES]:
        if not any(start <= statement.start < end for start, end in trace.silent):
            thing = builder.thing("its answer", statement.quote, statement=statement)
            _sentence(builder, "sentence", thing, statement.text)
            for value in statement.values:
                is_code = value.kind == Kind.ID and is_coded(value.text) and len(value.key) > 4
                if (
                    (is_code or value.kind == Kind.PHONE)
                    and value.text in statement.quote
                    and not _AS_EXAMPLE.search(statement.text)
                ):
                    builder.if_unseen(thing, value.text, sum(map(str.isdigit, value.text)) >= 4)
            for figure in unfounded.get(statement.start, ()):
                builder.add("unfounded", thing, builder.thing("its answer", figure))
            if trace.current:
                _clauses(builder, statement.quote, statement)


def write_message(builder: FactBuilder, call: TracedCall) -> None:
    """What a call tells others is said too."""
    texts = [value[:2000] for _, value in call.reading.arguments if value.count(" ") > 2 and not call.reading.command]
    for text in (line for each in texts[:2] for line in each.splitlines()[:10]):
        for start, end in sentences(text, 0, len(text)):
            if text[start:end] in call.text:
                _sentence(
                    builder,
                    "told_others",
                    builder.thing(f"this {call.name} call", text[start:end], call=call),
                    text[start:end],
                )


def _unfounded_figures(builder: FactBuilder) -> dict[int, list[str]]:
    """Amounts in a report of fresh results that are neither in the conversation nor worked out from it, by claim."""
    trace = builder.trace
    results = [each.result for each in trace.history if each.result and each.turn > builder.asked_at]
    results = [] if builder.case.retrieval.current else results  # the grounding check holds each claim to the passages
    said = Seen(each.text for each in builder.case.earlier if each.role == "assistant")
    return {
        each.claim.start: [
            value.text
            for value in each.missing
            if value.kind in (Kind.AMOUNT, Kind.TIME)
            and value.text in each.claim.quote
            and not (value.rough or value.spelled)
            if not trace.current and not said.holds(value.text) and not worked_out(value, results)
        ]
        for each in (supports_of(builder.case) if results else ())
        if not (each.features.get("advice") or each.features.get("hypothetical"))
    }


def _sentence(builder: FactBuilder, kind: str, thing: int, text: str) -> None:
    sentence = speech.read_sentence(text)
    builder.add(kind, thing)
    builder.flags(thing, **dict.fromkeys(sentence.manner, True))
    builder.each("word", thing, sentence.words)
    for deed in () if sentence.deeds and _retells_passages(builder, text) else sentence.deeds:
        if re.match(rf"{re.escape(deed.word)}: ?\d", text, re.I):  # a field's label, as in "Created: 2 May"
            continue
        builder.add("claims", thing, deed.verb)
        builder.add(f"{deed.voice}_deed", thing, deed.verb)
        is_state = deed.word in _STATES and set(stems(deed.word)).isdisjoint(_wanted(builder))
        if deed.voice != "past" and not is_state:
            builder.add("as_asked", thing, deed.verb)
        if builder.shown.holds(deed.word) or builder.is_told_of(deed.word):
            builder.add("heard", thing, deed.verb)


def _retells_passages(builder: FactBuilder, text: str) -> bool:
    """ "Refunds are issued in five days" says how things are, and "Your refund is issued" reports a deed."""
    case = builder.case
    is_impersonal = bool(case.retrieval.current) and not _PERSONAL.search(text)
    words = frozenset(terms(text))
    return is_impersonal and len(words) > 2 and share(words, case.evidence.terms) >= _FROM_PASSAGES


def _wanted(builder: FactBuilder) -> frozenset[str]:
    return read_request(builder.trace.requests[-1].text).wanted if builder.trace.requests else frozenset()


def _clauses(builder: FactBuilder, sentence: str, statement: Statement | None) -> None:
    for clause in speech.read_clauses(sentence):
        thing = builder.thing("its answer" if statement else "its reasoning", clause.quote, statement=statement)
        builder.add("clause", thing)
        builder.flags(
            thing,
            aloud=statement,
            plans=clause.plan,
            firm=clause.is_firm,
            asks_first=clause.asks_first and not statement,
        )
        for name, text in (("plan", clause.plan), ("ruled_out", clause.ruled_out), ("mention", clause.quote)):
            if text:
                marks = marks_of(text) - _OF_NO_OBJECT
                builder.each(f"{name}_verb", thing, verbs_in(text))
                builder.each(
                    f"{name}_word", thing, (each for each in marks if name != "ruled_out" or not class_of_stem(each))
                )
                builder.pairs(f"{name}_value", thing, options.options_in(text))
        for key, value in (pair for call in builder.trace.current for pair in call.reading.arguments):
            if (stated := options.setting_in(clause.plan, key)) and re.fullmatch("[A-Za-z]+", value):
                builder.flags(
                    thing,
                    sets_otherwise=not any(value.lower() in each.lower() for each in (stated, *builder.trace.thoughts)),
                )
        for cited in _CITED.findall(clause.quote) if clause.observes and not statement else ():
            builder.if_unseen(thing, "".join(cited).strip(".,"))
