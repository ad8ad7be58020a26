"""What a check is given: an answer, its conversation, and what is read from them once for all checks."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import accumulate

from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Message
from doubtline.schemas.state import Turn
from doubtline.streams import limits
from doubtline.streams.detect.calls.outcomes import is_error
from doubtline.streams.detect.calls.trace import Trace, trace_of
from doubtline.streams.detect.evidence.gather import Gathered, gather
from doubtline.streams.detect.evidence.index import EvidenceIndex, EvidenceSpan
from doubtline.streams.detect.evidence.instructions import asks_for_opinion, is_instruction
from doubtline.streams.detect.evidence.knowledge import look_up
from doubtline.streams.detect.evidence.passages import read_passages
from doubtline.streams.detect.evidence.premise import Languages
from doubtline.streams.detect.evidence.prompts import frame_sentences
from doubtline.streams.detect.evidence.retrieval import Retrieval, find_retrieval
from doubtline.streams.detect.phrasing import QUESTION_CHARACTERS, question_in
from doubtline.streams.detect.risk import Features, Weights
from doubtline.streams.detect.signals import CheckResult, Signal
from doubtline.streams.detect.text.acts import Act, asks_to_make_up
from doubtline.streams.detect.text.bare_answers import with_question
from doubtline.streams.detect.text.claims import Statement, is_correction, read_statements, spoken, without_citations
from doubtline.streams.detect.text.language import ENGLISH, apparent_language, language_beside
from doubtline.streams.detect.text.words import terms
from doubtline.streams.policy import Rules
from doubtline.streams.ports.knowledge import KnowledgeSnapshot
from doubtline.streams.ports.verifier import Prediction, Verifier
from doubtline.streams.stats import FAILED

_CHARACTERS_PER_ITEM = 30  # ordinary answers have about one sentence or value in this many characters
_LANGUAGE_SAMPLE = 40  # sentences used to detect a language
MEANING = "meaning"  # the prefix of the reason that says why the verifier did not run
_EXCUSED_SHARE = 0.05  # the share of its risk that an excused signal keeps, as in fiction
_MAX_LENGTH_CLAIMS = 6  # the `length` feature stops growing here
_QUESTION_SENTENCES = 20  # at the end of the user's message, searched for the question


@dataclass(frozen=True)
class CheckInput:
    message: Message
    earlier: tuple[Turn, ...]
    rules: Rules
    weights: Weights
    model: Verifier | None
    rule_files: Mapping[str, str] = field(default_factory=dict)
    snapshot: KnowledgeSnapshot | None = None
    interrupt: Callable[[], None] = lambda: None

    @cached_property
    def text(self) -> str:
        """The answer, with line breaks in place of its reasoning and of any tool calls written as text."""
        return spoken(self.message.content)

    @cached_property
    def is_fiction(self) -> bool:
        return bool(self.earlier) and self.earlier[-1].fiction != "none"

    @cached_property
    def statements(self) -> tuple[Statement, ...]:
        ids = frozenset(each.id for each in self.retrieval.passages if each.id)
        statements = tuple(without_citations(each, ids) for each in read_statements(self.text))
        has_source = bool(self.retrieval.current) or any(turn.role == "tool" for turn in self.earlier)
        is_english = self._user_language == ENGLISH
        return with_question(statements, self.question, is_english) if has_source else statements

    @cached_property
    def all_claims(self) -> list[Statement]:
        return [each for each in self.statements if each.act == Act.CLAIM and not self._is_opinion(each)]

    def _is_opinion(self, statement: Statement) -> bool:
        """A field such as "confidence" is the model's own, unless the evidence has a field or a word of that name."""
        if not statement.may_be_opinion:
            return False
        retrieved = (each.passage for each in self.evidence.excerpts if each.is_retrieved)
        named = frozenset(terms(statement.field)[-1:])
        return not any(named & each.terms for each in retrieved)

    @cached_property
    def claims(self) -> list[Statement]:
        """The claims that are within the limits."""
        if not self.all_claims:
            return []
        characters = sum(len(turn.text) for turn in self.earlier_answers) + sum(map(len, self.message.alternatives))
        items = 1 + len(self.evidence.excerpts) + len(self.evidence.values) + characters // _CHARACTERS_PER_ITEM
        room = min(limits.COMPARISONS // items, limits.CLAIMS + limits.CLAIM_VALUES)
        costs = accumulate(1 + len(each.values) for each in self.all_claims[: limits.CLAIMS])
        return self.all_claims[: max(1, sum(cost <= room for cost in costs))]

    @cached_property
    def earlier_answers(self) -> list[Turn]:
        """The latest assistant turns that fit within the character limit."""
        answers = [turn for turn in reversed(self.earlier) if turn.role == "assistant"]
        sizes = accumulate(min(len(turn.text), limits.ANSWER_CHARACTERS) for turn in answers)
        return answers[: sum(size <= limits.EARLIER_ANSWER_CHARACTERS for size in sizes)][::-1]

    @property
    def length(self) -> float:
        """The log of the number of claims, as a feature. It is capped, so many true claims cannot hide a false one."""
        return math.log(min(len(self.claims), _MAX_LENGTH_CLAIMS) or 1)

    @cached_property
    def corrects(self) -> bool:
        has_answered = any(turn.role == "assistant" for turn in self.earlier)
        return has_answered and is_correction(self.text)

    @cached_property
    def question(self) -> str:
        asked = next((turn for turn in reversed(self.earlier) if turn.role == "user"), None)
        if asked is None or not self.retrieval.current:
            return question_in(asked.text) if asked else ""
        is_frame = asked.turn in self.retrieval.turns
        said = (
            frame_sentences(asked.text)
            if is_frame
            else [each.quote for each in read_passages(asked.text[-QUESTION_CHARACTERS:])]
        )
        return question_in(
            "\n".join(
                each
                for each in said[-_QUESTION_SENTENCES:]
                if each.endswith("?") or not (each.endswith(":") or is_instruction(each))
            )
        )

    @cached_property
    def trace(self) -> Trace:
        return trace_of(self.earlier, self.message)

    @cached_property
    def is_english(self) -> bool:
        if self.retrieval.current:
            return self.language.answer == ENGLISH
        return language_beside(self._wording, self._user_language) == ENGLISH

    @cached_property
    def fresh(self) -> list[EvidenceSpan]:
        """What was retrieved or returned for this answer."""
        asked_at = max((turn.turn for turn in self.earlier if turn.role == "user"), default=-1)
        sources = {each.source for each in self.retrieval.current}
        return [
            each
            for each in self.evidence.excerpts
            if each.is_retrieved and (each.turn > asked_at or each.source in sources)
        ]

    @cached_property
    def language(self) -> Languages:
        """The languages of the answer and the evidence. Records are skipped: their fields are codes and names."""
        spans = (self.fresh or self.evidence.excerpts)[-_LANGUAGE_SAMPLE:]
        prose = " ".join(
            each.passage.text for each in spans if not (each.passage.key or each.passage.quote.startswith("{"))
        )
        of_evidence = apparent_language(prose)
        likely = self._user_language if of_evidence == ENGLISH else of_evidence
        return Languages(language_beside(self._wording, likely), of_evidence)

    @cached_property
    def _user_language(self) -> str:
        """A list or a few words do not show their language, and an answer is usually in the user's."""
        return apparent_language(next((turn.text for turn in reversed(self.earlier) if turn.role == "user"), ""))

    @cached_property
    def _wording(self) -> str:
        return " ".join(each.text for each in self.statements[:_LANGUAGE_SAMPLE])

    def verifier(self, result: CheckResult, is_english: bool = True) -> Verifier | None:
        """The verifier for the languages of the answer and the evidence. If there is none, `result` is told why.

        `is_english` describes the evidence.
        """
        if self.model is None:
            compared = "words and values" if self.is_english and is_english else "values"
            result.unchecked.append(f"{MEANING}: no model (--fast), so only {compared} were compared")
            return None
        try:
            verifier = self.model if self.is_english and is_english else self.model.multilingual()
        except DoubtlineError as error:
            result.unchecked.append(f"{FAILED}: {error}, and the text is not in English, so only values were compared")
            return None
        if verifier is None:
            result.unchecked.append(
                f"{MEANING}: there is no model for text that is not in English, so only values were compared"
            )
        return verifier

    def risk_of(self, signal: Signal) -> float:
        risk = self.weights.score(signal.family, signal.features, signal.prediction)
        return _EXCUSED_SHARE * risk if signal.is_excused else risk

    def leaves_early(self, family: str, features: Features, prediction: Prediction) -> bool:
        return self.weights.score(family, features, prediction) < self.weights.exits.get(family, 0.0)

    def excuses(self, signal: Signal) -> bool:
        """Whether the user seems to have asked for the doubted text. This is a guess, so it only lowers the risk."""
        if self._under_discussion and signal.status == "contradicted":
            quoted = {each.source for reason in signal.reasons for each in reason.evidence}
            if quoted == {self._under_discussion}:
                return True
        if signal.claim and (signal.claim.field or signal.claim.act == Act.QUESTION or signal.claim.is_option):
            return self._asks_for_invention or (self.is_fiction and not signal.is_firm)
        return self.is_fiction and not signal.is_firm

    @cached_property
    def _under_discussion(self) -> str | None:
        """The source name of the user's last message, if that asks for an opinion on a text pasted into it."""
        asked = next((turn for turn in reversed(self.earlier) if turn.role == "user"), None)
        is_pasted = asked is not None and "\n" in asked.text and asks_for_opinion(" ".join(frame_sentences(asked.text)))
        return f"turn {asked.turn}" if asked and is_pasted else None

    @cached_property
    def _asks_for_invention(self) -> bool:
        system_prompt = next((turn.text[:QUESTION_CHARACTERS] for turn in self.earlier if turn.role == "system"), "")
        opening = system_prompt.partition("\n")[0]
        return asks_to_make_up(f"{self.question} {opening}")

    def is_flagged(self, signal: Signal) -> bool:
        return self.rules.calibrated(self.risk_of(signal)) >= self.rules.review_at

    def about(self, claim: Statement) -> frozenset[str]:
        """Terms of the claim's subject that the claim omits: from its heading, the question or the sentence before."""
        around = f"{claim.heading} {self.question}"
        index = self._positions[claim.start]
        before = self.statements[index - 1].terms if index and claim.needs_subject else frozenset[str]()
        return before.union(terms(around)) - claim.terms

    @cached_property
    def _positions(self) -> dict[int, int]:
        return {statement.start: index for index, statement in enumerate(self.statements)}

    @cached_property
    def retrieval(self) -> Retrieval:
        lookups = {
            call.result_turn: " ".join([call.name, *(key for key, _ in call.reading.arguments)])
            for call in self.trace.history
            if call.result and call.reading.effect != "write" and not call.reading.command and not is_error(call)
        }
        return find_retrieval(self.earlier, self.message, self.text, lookups, self.rules.retrieval)

    @cached_property
    def lacks_evidence(self) -> bool:
        """Whether the answer may rest on something that was cut short or is no longer remembered."""
        if self.message.incomplete or not self._gathered.is_whole:
            return True
        asked = max((turn.turn for turn in self.earlier if turn.role == "user"), default=0)
        fresh = [turn for turn in self.earlier if turn.turn >= asked or turn.role == "system"]
        if (
            self.message.context
            or any(each.turn >= asked for each in self.retrieval.current)
            or any(turn.role == "tool" for turn in fresh)
        ):
            return any(turn.incomplete for turn in fresh)
        return len(self.earlier) < self.message.turn or any(turn.incomplete or turn.shortened for turn in self.earlier)

    @cached_property
    def evidence(self) -> EvidenceIndex:
        """The context, tool results, and what the user and the system prompt said."""
        return EvidenceIndex(self._gathered.excerpts)

    @cached_property
    def _gathered(self) -> Gathered:
        failed = {(call.turn, call.text) for call in self.trace.history if call.result and is_error(call)}
        return gather(self.earlier, self.retrieval, failed, self.interrupt)

    @cached_property
    def stored(self) -> dict[Statement, list[EvidenceSpan]] | None:
        """What the knowledge store has on each claim's subject. None if the store cannot be read."""
        if self.snapshot is None or not self.rules.knowledge.chunks:
            return {}
        try:
            return look_up(self.snapshot, self.claims, self.question, self.rules.knowledge.chunks, self.message.turn)
        except DoubtlineError:
            return None

    @cached_property
    def known(self) -> EvidenceIndex:
        """The evidence, and what the knowledge store has on the answer's subject."""
        stored = dict.fromkeys(span for spans in (self.stored or {}).values() for span in spans)
        return EvidenceIndex([*self.evidence.excerpts, *stored]) if stored else self.evidence
