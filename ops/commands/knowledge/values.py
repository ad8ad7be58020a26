"""Publishes and shows the chunks' Q-values."""

import sys

import msgspec
from rich import box
from rich.table import Table

from doubtline.connectors.knowledge import feedback
from doubtline.connectors.phrases import plural, truncated
from doubtline.ops.commands.knowledge.contents import existing, size_of
from doubtline.ops.settings import Settings
from doubtline.ops.terminal import console, print_trimmed, safe

_TEXT_WIDTH = 80  # characters of a chunk that the table shows


def consolidate(settings: Settings) -> None:
    version, answers, moved = feedback.consolidate(existing(settings).database)
    rose = sum(after > before for before, after in moved.values())
    fell = sum(after < before for before, after in moved.values())
    outcome = f"Version {version}: {rose:,} rose and {fell:,} fell" if moved else f"Version {version} stands"
    console().print(f"New feedback on {plural(answers, 'answer')}. {outcome}.")


def stats(limit: int, as_json: bool, settings: Settings) -> None:
    store = existing(settings)
    with store.database.read() as db:
        [version] = db.execute("SELECT max(version) FROM versions").fetchone()
        logged, waiting = db.execute("SELECT count(*), coalesce(sum(is_new), 0) FROM feedback").fetchone()
        ranked = sorted(feedback.standings(db).items(), key=lambda each: (each[1].q_value, each[0]))[:limit]
        rows = [
            {"id": name, **msgspec.structs.asdict(standing), **dict(stored or {"file": None, "text": None})}
            for name, standing in ranked
            for stored in [db.execute("SELECT path AS file, text FROM chunks WHERE id = ?", [name]).fetchone()]
        ]
    if as_json:
        sys.stdout.buffer.write(msgspec.json.Encoder().encode_lines(rows))
        return
    out = console()
    out.print(safe(f"{size_of(store)}."), soft_wrap=True)
    out.print(
        f"Q-values are at version {version}. Of feedback on {plural(logged, 'answer')}, {waiting:,} is not in it."
    )
    table = Table("Q", "Answers", "Blamed", "Confirmed", "Chunk", "Text", box=box.SIMPLE_HEAD, pad_edge=False)
    table.columns[4].overflow = "fold"
    for row in rows:
        counts = (f"{row[each]:,}" for each in ("answers", "blamed", "confirmed"))
        text = row["text"] and truncated(row["text"], _TEXT_WIDTH)
        table.add_row(f"{row['q_value']:.3f}", *counts, safe(row["id"]), safe(text or "not in the store", "dim"))
    if rows:
        print_trimmed(out, table)
