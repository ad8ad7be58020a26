"""Runs the three steps in a plain loop on one machine."""

from collections.abc import Iterator, Sequence

from doubtline.schemas.events import Assessment, JudgeRequest, Message, Review, TokenChunk, Verdict, answer_key
from doubtline.schemas.state import Memory, Mood, Windows
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.store import StateStore, Tables
from doubtline.streams.steps import claims, emotion, judgement, review, token_risk


class Engine:
    """Changes stay in the store's open batch. The caller commits them together with the verdicts that they gave."""

    def __init__(self, store: Tables, detector: Detector) -> None:
        self.store = store
        self.detector = detector

    def process(self, event: TokenChunk | Review) -> list[Verdict]:
        store, key = self.store, event.conversation_id
        if isinstance(event, TokenChunk):
            windows, verdicts = token_risk.step(
                store.get("token_risk", key, Windows) or Windows(), event, self.detector
            )
            store.put("token_risk", key, windows)
            return verdicts
        mood, verdicts = review.step(store.get("emotion", key, Mood) or Mood(), event, self.detector)
        store.put("emotion", key, mood)
        return verdicts

    def judged_under(self, message: Message) -> str | None:
        """The digest of the policy under which this message already has a verdict."""
        return self.store.get_text("judged", answer_key(message))

    def replay(self, messages: Sequence[Message]) -> Iterator[Verdict]:
        return (verdict for revisions in self.answers(messages) for verdict in revisions)

    def answers(self, messages: Sequence[Message]) -> Iterator[list[Verdict]]:
        """Judges the answers of one conversation that have no verdict yet, going on from what is remembered."""
        store, key = self.store, messages[0].conversation_id
        memory = store.get("claims", key, Memory) or Memory()
        for assessed in claims.step(memory, messages, self.detector, lambda each: bool(self.judged_under(each))):
            mood, revisions = _issue(store.get("emotion", key, Mood) or Mood(), assessed.outputs, self.detector)
            store.put("claims", key, assessed.memory)
            store.put("emotion", key, mood)
            store.put("judged", answer_key(assessed.answer), revisions[0].policy)
            yield revisions


def rows_read(messages: Sequence[Message]) -> Iterator[tuple[str, str]]:
    """All that `Engine.answers` looks up, by table and key."""
    yield from ((table, messages[0].conversation_id) for table in ("claims", "emotion"))
    yield from (("judged", answer_key(each)) for each in messages if each.gets_verdict)


def forget(store: StateStore, conversation_id: str) -> None:
    """Erases a conversation. The digests of its answers stay, so that the same log cannot bring it back."""
    store.erase(("token_risk", "claims", "emotion"), conversation_id)


def verdicts_of(messages: Sequence[Message], detector: Detector) -> Iterator[Verdict]:
    """Judges one conversation from a blank state, and stores nothing."""
    mood = Mood()
    for assessed in claims.step(Memory(), messages, detector):
        mood, verdicts = _issue(mood, assessed.outputs, detector)
        yield from verdicts


def _issue(mood: Mood, outputs: Sequence[Assessment | JudgeRequest], detector: Detector) -> tuple[Mood, list[Verdict]]:
    """Makes an answer's verdicts. The judge is called inline, so its revision comes straight after the verdict."""
    verdicts = []
    for output in outputs:
        if isinstance(output, Assessment):
            mood, issued = emotion.step(mood, output, detector)
        else:
            assert detector.judge
            mood, issued = judgement.step(mood, detector.judge.evaluate(output, detector), detector)
        verdicts += issued
    return mood, verdicts
