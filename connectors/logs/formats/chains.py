"""The input and output of a chain or a traced function, which wrap the question and the answer in objects."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from doubtline.connectors.logs.formats import payloads
from doubtline.connectors.logs.formats.columns import LOOSE_CONTEXT, is_blank, ranked
from doubtline.connectors.logs.formats.messages import is_messages
from doubtline.connectors.logs.formats.values import fields, first, passages
from doubtline.connectors.logs.records import ConversationPiece, Found, Json


def calls(piece: ConversationPiece, given: Any, returned: Any) -> Iterator[Found]:
    """As `payloads.calls`, for a trace's own input and output."""
    question, answer, context = unwrapped(fields(given) or given, fields(returned) or returned)
    if answer is not None:
        yield from payloads.calls(replace(piece, context=context), question, answer)


def unwrapped(given: Any, returned: Any) -> tuple[Any, Any, list[Any] | None]:
    """The question, the answer and the passages. An object with other keys is itself the question or the answer."""
    inputs, outputs = (each if isinstance(each, dict) else {} for each in (given, returned))
    contexts = [
        each[key] for each in (outputs, inputs) for rank, key in _ranked_keys(each, "context") if rank < LOOSE_CONTEXT
    ]
    context = passages(contexts[0] if contexts else outputs.get("source_nodes"))
    question = inputs["messages"] if is_messages(inputs.get("messages")) else _value(inputs, "question") or given
    if payloads.is_response(outputs):
        return question, returned, context
    return question, _value(outputs, "answer") or first(outputs, "result", "generation") or returned, context


def _ranked_keys(holder: Json, field: str) -> list[tuple[int, str]]:
    return [each for each in ranked(holder).get(field, ()) if not is_blank(holder[each[1]])]


def _value(holder: Json, field: str) -> Any:
    return next((holder[key] for _, key in _ranked_keys(holder, field)), None)
