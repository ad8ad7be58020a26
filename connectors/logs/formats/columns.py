"""Decides which column of a flat row holds which field, from its name and from `--columns`."""

import re
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from doubtline.connectors.logs.formats.values import LABELS, is_role, plain
from doubtline.connectors.logs.records import ColumnError, Json

ADVICE = (
    "name the columns, as in --columns question=Q,answer=A,context=C for a row with a question and its answer, "
    "or --columns id=I,role=R,content=C for a row with one message"
)
CHOSEN = "doubtline.chosen"  # set on a row by `renamed`: what --columns said
EXTRAS = "tool_calls", "tool_call_id", "logprobs", "alternatives", "reasoning", "trace_id", "span_id", "response_id"
NULLS = "NULL", "null", "\\N", "NaN", "nan", "None", "#N/A"  # as databases, pandas and spreadsheets write no value
CLOCK = re.compile(r"(?i)\s*\d\d?:\d\d(:[\d.]+)?\s*([ap]m)?\s*")
LOOSE_CONTEXT = 3  # the rank of names such as `sources`, which are used for other things too
# Each field's column names, most specific first. ">" separates ranks. A tie in rank is ambiguous.
_NAMES = {
    "id": "conversation_id conversation conv_id dialogue_id dialog_id > session_id session > thread_id chat_id > id",
    "role": "role > speaker sender author from > type",
    "content": "content > message text utterance > body value",
    "question": "question query user_input user_query user_message > prompt > input request > user human",
    "answer": "answer response completion reply actual_output generated_answer assistant_message assistant_response "
    "bot_response model_response llm_response > output > assistant bot",
    "context": "retrieved_context retrieved_contexts retrieval_context > context contexts "
    "> retrieved_documents retrieved_docs retrieved_chunks source_documents > passages documents sources",
    "system": "system_prompt > system > instruction instructions",
    "turn": "turn turn_index turn_number > message_index position sequence seq",
    "time": "timestamp > created_at > datetime > time > sent_at created start_time > date",
    "model": "model > model_name",
    "messages": "messages",
    "history": "chat_history > history",
} | {name: name for name in (*EXTRAS, *LABELS)}
FIELDS = tuple(_NAMES)
_RANKS = {
    plain(name): (field, rank)
    for field, names in _NAMES.items()
    for rank, tier in enumerate(names.split(">"))
    for name in tier.split()
}
_LISTED_NAMES, _LISTED_LENGTH = 20, 40  # so that an error stays readable


def listed(names: Sequence[str]) -> str:
    shown = [repr(name[:_LISTED_LENGTH]) for name in names[:_LISTED_NAMES] if name != CHOSEN]
    return ", ".join(shown) + (" and more" if len(names) > _LISTED_NAMES else "") or "no keys"


def count_known(names: Sequence[str], columns: Mapping[str, str]) -> int:
    return len({plain(name) for name in names} & {*_RANKS, *map(plain, columns.values())})


def renamed(row: Json, columns: Mapping[str, str]) -> Json:
    """Renames the columns in `--columns` to their fields, and drops other columns that match those fields."""
    if not columns:
        return row
    by_name = {plain(key): value for key, value in row.items()} | row
    chosen = {field: by_name[key] for field, name in columns.items() for key in (plain(name), name) if key in by_name}
    taken = {plain(name) for name in columns.values()}
    kept = {
        key: value
        for key, value in row.items()
        if plain(key) not in taken and _RANKS.get(plain(key), ("",))[0] not in columns
    }
    return kept | chosen | {CHOSEN: dict(columns)}


def plain_names(row: Json) -> set[str]:
    """The row's normalised column names, including the names before `--columns` renamed them."""
    return {plain(name) for name in (*row, *row.get(CHOSEN, {}).values()) if name != CHOSEN}


def ranked(row: Json) -> dict[str, list[tuple[int, str]]]:
    """For each field, the ranks and names of the columns that could hold it, best first.

    An empty column never competes with a full one.
    """
    found: dict[str, list[tuple[int, str]]] = {}
    for key in row:
        if known := _RANKS.get(plain(key)):
            found.setdefault(known[0], []).append((known[1], key))
    for field, candidates in found.items():
        if len(candidates) > 1:
            fullest = max(_fullness(row[key]) for _, key in candidates)
            found[field] = sorted(each for each in candidates if _fullness(row[each[1]]) == fullest)
    return found


def is_blank(value: Any) -> bool:
    return _fullness(value) == 0


def is_full(value: Any) -> bool:
    return _fullness(value) == 2


def _fullness(value: Any) -> int:
    """0 for a blank, 2 for content, and 1 for an empty list or object, which can mean that a search found nothing."""
    text = value.strip() if isinstance(value, str) else value
    if text is None or text == "" or text in NULLS or text != text:  # NaN is unequal to itself
        return 0
    return 1 if text in ([], {}, "[]", "{}") else 2


def date_column(row: Json) -> str | None:
    """A date and a time of day may have a column each."""
    return next((key for _, key in ranked(row).get("time", ()) if not CLOCK.fullmatch(str(row[key]))), None)


def columns_of(row: Json) -> dict[str, str]:
    """Maps each of our fields to the table's column for it."""
    found = ranked(row)
    is_message = _is_message(row, found)
    if not is_message and "content" in found and "question" not in row.get(CHOSEN, ()):
        # Beside a `message` and a `response`, `user` is who wrote it.
        asked = [each for each in found.get("question", ()) if plain(each[1]) != "user" and is_full(row[each[1]])]
        found["question"] = asked or found["content"]
    for field in ("question", "answer") if is_message else ("role", "content"):
        found.pop(field, None)
    for field, [(rank, best), *others] in found.items():
        for other in (key for each, key in others if each == rank and is_full(row[key]) and row[key] != row[best]):
            raise ColumnError(_ambiguity_message(field, best, other))
    return {field: candidates[0][1] for field, candidates in found.items()}


def _is_message(row: Json, found: Mapping[str, list[tuple[int, str]]]) -> bool:
    """Whether the row is one message, and not a question with its answer."""
    chosen = row.get(CHOSEN, ())
    if "role" not in found or "content" not in found or "answer" in chosen:
        return False
    if "answer" not in found or "role" in chosen:
        return True
    speaker, text, answer = (row[found[field][0][1]] for field in ("role", "content", "answer"))
    if is_blank(answer) != (is_blank(speaker) or is_blank(text)):
        return is_blank(answer) and is_role(speaker)
    return found["role"][0][0] == 0 and "question" not in found


def _ambiguity_message(field: str, one: str, other: str) -> str:
    if one.strip() == other.strip():
        return f"two columns are named {one.strip()!r}; rename one"
    # Commas separate the flag's pairs, and punctuation in a name is ignored.
    flags = (f"--columns {shlex.quote(f'{field}={name}'.replace(',', ' '))}" for name in (one, other))
    return f"{one!r} and {other!r} could each be the {field}; say which, with {' or '.join(flags)}"
