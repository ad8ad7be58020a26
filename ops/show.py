"""`doubtline show`: one conversation's claims and mood."""

from contextlib import closing
from pathlib import Path

from rich import box
from rich.table import Table
from rich.text import Text

from doubtline.ops.terminal import console, plural, print_trimmed, safe
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.state import Memory, Mood
from doubtline.streams.steps.emotion import RECENT, statistics
from doubtline.streams.store import Store

_STYLES = {"supported": "green", "consistent": "green", "unchecked": "dim"}


def show(conversation_id: str, folder: Path) -> None:
    with closing(Store(folder, read_only=True)) as store:
        memory = store.get("claims", conversation_id, Memory)
        mood = store.get("emotion", conversation_id, Mood) or Mood()
    if memory is None:
        raise DoubtlineError(f"the state in {folder} has no conversation {conversation_id!r}")
    out = console()
    forgotten = memory.turns[-1].turn + 1 - len(memory.turns)
    extent = f"  {plural(len(memory.turns), 'turn')} remembered" + f", {forgotten:,} forgotten" * bool(forgotten)
    out.print(safe(conversation_id, "bold") + Text(extent))
    print_trimmed(out, _claims(memory, mood))
    print_trimmed(out, _mood(mood))


def _claims(memory: Memory, mood: Mood) -> Table:
    emotions = {event.turn: event.emotion for event in mood.events}
    table = Table("Turn", "Emotion", "Status", "Risk", "Claim", box=box.SIMPLE_HEAD)
    table.columns[-1].overflow = "fold"
    for turn in memory.turns:
        if turn.role != "assistant":
            continue
        rows = [
            (
                Text(claim.status, _STYLES.get(claim.status, "red")),
                f"{claim.risk:.2f}",
                safe(turn.text[claim.start : claim.end]),
            )
            for claim in turn.claims
        ]
        calls = ", ".join(call.name for call in turn.tool_calls)
        nothing = "(not judged)" if not turn.judged else f"(calls {calls})" if calls else "(no claims)"
        for index, row in enumerate(rows or [(Text(), "", safe(nothing, "dim"))]):
            table.add_row(*(("", "") if index else (str(turn.turn), emotions.get(turn.turn, ""))), *row)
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
