"""`doubtline show`: one conversation's claims and mood."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table
from rich.text import Text

from doubtline.connectors.coverage import describe_passages
from doubtline.connectors.kafka.clients import UnreachableError
from doubtline.connectors.kafka.reader import Reader
from doubtline.connectors.kafka.stamp import check_stamp
from doubtline.connectors.phrases import plural
from doubtline.connectors.wording import clipped
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console, print_trimmed, safe
from doubtline.schemas.codec import CodecError
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.state import Memory, Mood, Turn
from doubtline.streams.detect.text.reasoning import reasoning_spans
from doubtline.streams.engines.embedded.store import StateStore
from doubtline.streams.engines.faust.roles import CLAIMS, EMOTION, Role
from doubtline.streams.engines.faust.rows import unpack
from doubtline.streams.steps.emotion import RECENT, statistics

_STYLES = {"supported": "green", "consistent": "green", "unchecked": "dim"}
_QUOTE_CHARACTERS = 200  # of a passage or of reasoning, which is enough to recognise it


def show(conversation_id: str, settings: Settings) -> None:
    memory, mood = (
        _stored(conversation_id, settings.state, settings) if settings.state else _live(conversation_id, settings)
    )
    if not memory.turns:
        where = f"the state in {settings.state}" if settings.state else "the live state"
        raise DoubtlineError(f"{where} has no conversation {conversation_id!r}")
    out = console()
    forgotten = memory.turns[-1].turn + 1 - len(memory.turns)
    extent = f"  {plural(len(memory.turns), 'turn')} remembered"
    if forgotten:
        extent += f", {forgotten:,} forgotten"
    if others := len(memory.branches):
        extent += f"; this is the latest of {others + 1} branches"
    out.print(safe(conversation_id, "bold") + Text(extent))
    print_trimmed(out, _claims(memory, mood))
    if (passages := _passages(memory)).rows:
        print_trimmed(out, passages)
    print_trimmed(out, _mood(mood))


def _stored(conversation_id: str, folder: Path, settings: Settings) -> tuple[Memory, Mood]:
    with closing(StateStore(folder, read_only=True, cipher=settings.storage.cipher())) as store:
        memory = store.get("claims", conversation_id, Memory)
        return memory or Memory(), store.get("emotion", conversation_id, Mood) or Mood()


def _live(conversation_id: str, settings: Settings) -> tuple[Memory, Mood]:
    """Reads a live conversation from the changelogs, so that it works from any machine."""
    key, cipher = conversation_id.encode(errors="replace"), settings.storage.cipher()

    def state_of(role: Role) -> Any:
        with Reader(settings.cluster, f"{role.name}-changelog") as reader:
            stored = reader.latest(key)
        try:
            return unpack(stored, key, cipher, role.state).state if stored else role.state()
        except CodecError as error:
            raise DoubtlineError(f"the {role.name} state of {conversation_id!r} cannot be read: {error}") from error

    try:
        check_stamp(settings.cluster, cipher)
    except UnreachableError as error:
        raise DoubtlineError(f"{error}\nFor a replay's state, name its folder with --state DIR.") from error
    return state_of(CLAIMS), state_of(EMOTION)


def _claims(memory: Memory, mood: Mood) -> Table:
    emotions = {event.turn: event.emotion for event in mood.events}
    table = Table("Turn", "Emotion", "Status", "Risk", "Claim", box=box.SIMPLE_HEAD)
    table.columns[-1].overflow = "fold"
    for turn in memory.turns:
        if turn.role == "assistant":
            for index, row in enumerate(_answer_rows(turn)):
                table.add_row(*(("", "") if index else (str(turn.turn), emotions.get(turn.turn, ""))), *row)
    return table


def _answer_rows(turn: Turn) -> Iterator[tuple[Text, str, Text]]:
    for start, end in reasoning_spans(turn.text):
        yield Text("reasoning", "dim"), "", safe(clipped(turn.text[start:end], _QUOTE_CHARACTERS), "dim italic")
    for claim in turn.claims:
        text = safe(turn.text[claim.start : claim.end])
        reason = Text("\n") + safe(f"Not checked: {claim.reason}", "dim") if claim.reason else Text()
        yield Text(claim.status, _STYLES.get(claim.status, "red")), f"{claim.risk:.2f}", text + reason
    checked = sum(claim.status != "unchecked" for claim in turn.claims)
    facts = [
        f"{checked} of {plural(len(turn.claims), 'claim')} checked" if turn.claims else "no claims",
        turn.passages and describe_passages(turn.passages),
        turn.tool_calls and f"calls {', '.join(call.name for call in turn.tool_calls)}",
    ]
    yield Text(), "", safe(f"({'; '.join(map(str, filter(None, facts))) if turn.judged else 'not judged'})", "dim")


def _passages(memory: Memory) -> Table:
    """The passages that were found in a prompt or a search result, each once."""
    texts = {turn.turn: turn.text for turn in memory.turns}
    table = Table("Found passage", "Id", "Text", box=box.SIMPLE_HEAD)
    table.columns[-1].overflow = "fold"
    for passage in dict.fromkeys(each for turn in memory.turns for each in turn.passages):
        text = texts.get(passage.turn, "")[passage.start : passage.end]
        quoted = safe(clipped(text, _QUOTE_CHARACTERS)) if text else Text("(no longer remembered)", "dim")
        table.add_row(safe(passage.source, "cyan"), safe(passage.id or ""), quoted)
    return table


def _mood(mood: Mood) -> Table:
    now = statistics(mood)
    last = "" if now.last_embarrassed_turn is None else f", the last in turn {now.last_embarrassed_turn}"
    recent = f"{now.recent_embarrassment_rate:.0%} of the last {plural(len(mood.events[-RECENT:]), 'answer')}"
    table = Table.grid(padding=(0, 2))
    table.add_row("Mood", f"{now.current} (intensity {now.intensity:.2f})")
    table.add_row("Bias", f"{now.bias:.2f}")
    table.add_row("Embarrassments", f"{now.embarrassments}{last}; {recent}")
    table.add_row("Emotions", ", ".join(f"{name} {count}" for name, count in now.distribution.items()))
    table.columns[0].style = "bold"
    return table
