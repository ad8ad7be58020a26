"""Facts about what the response says, and how it reasoned. The top of rules.lp says what each fact means.

`is_readable` says that a text is in English, so that the rules which rest on its wording apply.
"""

import re
from collections.abc import Iterator

from doubtline.streams.detect.calls.outcomes import HEAD_CHARS
from doubtline.streams.detect.calls.records import marks_of
from doubtline.streams.detect.calls.trace import TracedCall
from doubtline.streams.detect.calls.verbs import class_of_stem, stems, verbs_in
from doubtline.streams.detect.checks.tool_use import options, plans, speech
from doubtline.streams.detect.checks.tool_use.facts.builder import FactBuilder
from doubtline.streams.detect.checks.tool_use.figures import is_unfounded
from doubtline.streams.detect.checks.tool_use.identifiers import SeenText, is_coded, tokens_in
from doubtline.streams.detect.text.acts import ADVICE, HYPOTHETICAL, phrases
from doubtline.streams.detect.text.claims import Statement
from doubtline.streams.detect.text.segments import sentences
from doubtline.streams.detect.text.values import Kind
from doubtline.streams.detect.text.words import share, terms

_MAX_SENTENCES = 60  # An answer reports what was done in its first sentences.
_MAX_THOUGHTS, _THOUGHT_CHARS = 30, 6000  # Only the end of the reasoning is read, since the decision is there.
_MAX_MESSAGES = 2  # free texts in one call, such as a subject and a body
_MAX_FIGURES = 8  # of one sentence; deriving each takes hundreds of sums
_CERTAIN_DIGITS = 4  # A code with fewer digits may be a product's name.
_FROM_PASSAGES = 0.5  # A sentence with this share of its words in the passages retells them.
_QUOTED = r"(?<!\w)['\"“‘`]([^'\"”’`]{4,80})['\"”’`](?!\w)"
_CITED_IN_THOUGHT = re.compile(rf"{_QUOTED}|\b(\w+_\w+|[\w-]+/[\w./-]+\.\w+)")
_CITED_IN_ANSWER = re.compile(rf"\b(?:says|reads|shows):? {_QUOTED}")
_GROUPED_DIGITS = re.compile(r"\b\d{2,8}(?:[ -]\d{2,8}){2,12}\b")  # a long code, spaced so that people can read it
_PERSONAL = re.compile(r"\b(?:I|[Ww]e)\b|^\W*(?:\w+[,!] )?(?i:your?|it|that)\b")
_EXAMPLE = re.compile(r"\b(?:like|e\.g|for example|such as)\b", re.I)
_PLACEHOLDER = re.compile(r"1234|0000|XXX", re.I)  # In any language, an id like this is an example.
_CALCULATES = phrases(r"\b(?:total|\w*together|comes? to|left|remain|differen|average|more|less|each|per\b)|[=×%]")
_TURNS_OFF = phrases(r"\b(?:false|off|real)")
# "It is booked" may tell of a state that held before, and not of something that the agent did.
_STATES = "scheduled", "booked", "reserved", "registered", "held", "charged", "billed", "paid"
_FILLER = frozenset(stems("anything everything yet today now right away directly"))


def write(builder: FactBuilder) -> None:
    case, trace = builder.case, builder.trace
    builder.flags(writes_text=re.search(r"```|^>|:\s*\n", case.text, re.M) and not trace.history)
    for reasoning in trace.thoughts:
        tail = reasoning[-_THOUGHT_CHARS:]
        is_readable = builder.can_read(tail, "its reasoning")
        for text in list(_sentences(tail))[-_MAX_THOUGHTS:]:
            _write_sentence(builder, "thought", builder.entity("its reasoning", text), text, is_readable)
            if is_readable:
                _write_clauses(builder, text, None)
    statements = case.statements[:_MAX_SENTENCES]
    spoken = [said for said in statements if not trace.is_silent(said.start)]
    is_readable = builder.can_read(" ".join(said.text for said in spoken), "its answer")
    request = builder.requests[-1].text[:HEAD_CHARS] if builder.requests else ""
    builder.flags(reckons=is_readable and _CALCULATES.search(f"{request} {case.text}"))
    for statement in spoken:
        entity = builder.entity("its answer", statement.quote, statement=statement)
        _write_sentence(builder, "sentence", entity, statement.text, is_readable)
        _write_unseen_values(builder, entity, statement, is_readable)
        _write_unfounded_figures(builder, entity, statement)
        if trace.current and is_readable:
            _write_clauses(builder, statement.quote, statement)


def write_message(builder: FactBuilder, call: TracedCall) -> None:
    """The free text in a call, such as the body of a mail, can claim a success too."""
    texts = [value[:HEAD_CHARS] for _, value in call.reading.arguments if value.count(" ") > 2]
    for text in () if call.reading.command else texts[:_MAX_MESSAGES]:
        is_readable = builder.can_read(text, "a message that it sends")
        for sentence in list(_sentences(text))[:_MAX_THOUGHTS]:
            if sentence in call.text:
                entity = builder.entity(f"this {call.name} call", sentence, call=call)
                _write_sentence(builder, "told_others", entity, sentence, is_readable)


def _sentences(text: str) -> Iterator[str]:
    return (text[start:end] for line in re.finditer(r".+", text) for start, end in sentences(text, *line.span()))


def _write_unseen_values(builder: FactBuilder, entity: int, statement: Statement, is_readable: bool) -> None:
    """Ids, phone numbers and quotations that appear nowhere earlier. Values given as examples do not count."""
    for value in () if (_EXAMPLE if is_readable else _PLACEHOLDER).search(statement.text) else statement.values:
        if value.kind == Kind.LINK:  # A model may know a site, but not the id of a page on it.
            codes = [token for token in tokens_in(value.text.partition("//")[2].partition("/")[2]) if is_coded(token)]
        else:
            codes = [value.text] if value.kind == Kind.PHONE or (value.kind == Kind.ID and is_coded(value.text)) else []
        for code in filter(statement.quote.__contains__, codes):
            is_mostly_digits = sum(map(str.isdigit, code)) >= max(_CERTAIN_DIGITS, len(code) / 3)
            builder.if_unseen(entity, code, is_mostly_digits or value.kind == Kind.LINK)
    if is_readable and not (
        speech.is_unreal(statement.text) or builder.case.retrieval.current or builder.trace.current
    ):
        for cited in _CITED_IN_ANSWER.findall(statement.quote):
            builder.if_unseen(entity, cited.strip(".,"))


def _write_unfounded_figures(builder: FactBuilder, entity: int, statement: Statement) -> None:
    """Figures that no result gives or implies, in an answer that reports results from since the last request.

    An answer with retrieved passages is left to the grounding check.
    """
    case, trace = builder.case, builder.trace
    has_fresh_result = any(call.result and call.turn > builder.asked_at for call in trace.history)
    if not (statement.values and has_fresh_result) or trace.current or case.retrieval.current:
        return
    if statement in case.claims and not (ADVICE.search(statement.text) or HYPOTHETICAL.search(statement.text)):
        said_before = SeenText(turn.text for turn in case.earlier if turn.role == "assistant")
        codes = " ".join(filter(builder.seen.holds, _GROUPED_DIGITS.findall(statement.quote)[:_MAX_FIGURES]))
        for value in statement.values[:_MAX_FIGURES]:
            is_known = said_before.holds(value.text) or value.text in codes
            if value.text in statement.quote and not is_known and is_unfounded(value, case):
                builder.part("unfounded", entity, value.text)


def _write_sentence(builder: FactBuilder, kind: str, entity: int, text: str, is_readable: bool) -> None:
    sentence = speech.read_sentence(text) if is_readable else speech.SentenceReading(flags=("unread",))
    builder.add(kind, entity)
    builder.flags(entity, **dict.fromkeys(sentence.flags, True))
    builder.flags(entity, question=text.rstrip().endswith(("?", "？")), introduces=text.rstrip().endswith(":"))
    builder.values("word", entity, stems(text))
    if any(name == "figure" for name, _ in builder.facts):  # only needed if a failed result has figures to match
        builder.values("figure", entity, marks_of(text).difference(stems(text)))
    for action in () if sentence.actions and _retells_passages(builder, text) else sentence.actions:
        builder.add("claims", entity, action.verb)
        builder.add(f"{action.voice}_deed", entity, action.verb)
        is_state = action.word in _STATES and builder.goal.wanted.isdisjoint(stems(action.word))
        if action.voice != "past" and not is_state:
            builder.add("as_asked", entity, action.verb)
        if builder.shown.holds(action.word) or _was_told(builder, action.word):
            builder.add("heard", entity, action.verb)


def _was_told(builder: FactBuilder, word: str) -> bool:
    """Whether the user or the system prompt said that this was done."""
    told = (turn.text for turn in builder.case.earlier if turn.role in ("user", "system") and word in turn.text)
    done = rf"(?:\b(?:I|ha[sv]e?|already|just|been|was|is|and)|'ve) {re.escape(word)}"
    return any(re.search(done, text, re.I) for text in told)


def _retells_passages(builder: FactBuilder, text: str) -> bool:
    """A sentence such as "Refunds are issued in five days" gives a rule, and reports no action."""
    case, words = builder.case, frozenset(terms(text))
    is_impersonal = bool(case.retrieval.current) and not _PERSONAL.search(text)
    return is_impersonal and len(words) > 2 and share(words, case.evidence.terms) >= _FROM_PASSAGES


def _write_clauses(builder: FactBuilder, sentence: str, statement: Statement | None) -> None:
    for clause in plans.read_clauses(sentence):
        entity = builder.entity("its answer" if statement else "its reasoning", clause.quote, statement=statement)
        builder.add("clause", entity)
        builder.flags(entity, aloud=statement, **dict.fromkeys(clause.flags, True))
        for name, text in (("plan", clause.plan), ("ruled_out", clause.ruled_out), ("mention", clause.quote)):
            marks = {mark for mark in marks_of(text) - _FILLER if name != "ruled_out" or not class_of_stem(mark)}
            builder.values(f"{name}_verb", entity, verbs_in(text))
            builder.values(f"{name}_word", entity, marks)
            builder.pairs(f"{name}_value", entity, options.options_in(text))
        for key, value in (argument for call in builder.trace.current for argument in call.reading.arguments):
            if value.isalpha() and (planned := options.setting_in(clause.plan, key)):
                is_mentioned = any(value.lower() in text.lower() for text in (planned, *builder.trace.thoughts))
                builder.flags(entity, sets_otherwise=not is_mentioned)
            elif value == "false" and (setting := set(stems(key))):  # "It has to be private", and private=false
                builder.flags(
                    entity, sets_otherwise=setting <= set(stems(clause.plan)) and not _TURNS_OFF.search(sentence)
                )
        for cited in _CITED_IN_THOUGHT.findall(clause.quote) if clause.observes and not statement else ():
            builder.if_unseen(entity, "".join(cited).strip(".,"))
