"""Joins logged streams of Bedrock, Gemini and Ollama. `llm/answers.py` joins those of OpenAI and Anthropic."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any

from doubtline.connectors.logs.formats.values import decoded, fields, first, objects
from doubtline.connectors.logs.records import Json

_DELTA_KEYS = "toolUse", "reasoningContent", "citation"


def joined(events: Sequence[Json]) -> Json | None:
    """The response that the API would have given without streaming. None for another API's events."""
    if any("messageStart" in each or "contentBlockDelta" in each for each in events):
        return {"output": {"message": {"role": "assistant", "content": _converse_blocks(events)}}, "stopReason": None}
    if any(isinstance(each.get("candidates"), list) for each in events):
        return _gemini(events)
    if all("done" in each and "model" in each for each in events):
        return _ollama(events)
    return None


def _gemini(events: Sequence[Json]) -> Json:
    candidates: dict[Any, Json] = {}
    parts: dict[Any, list[Json]] = {}
    for event in events:
        for each in objects(event.get("candidates"), "candidates"):
            index = each.get("index") or 0
            candidates.setdefault(index, {}).update({key: value for key, value in each.items() if value})
            parts.setdefault(index, []).extend(objects(fields(each.get("content")).get("parts"), "parts"))
    whole = [each | {"content": {"parts": _gemini_parts(parts[index])}} for index, each in candidates.items()]
    return events[-1] | {"candidates": whole}


def _gemini_parts(pieces: Sequence[Json]) -> list[Json]:
    parts: list[Json] = []
    for (is_text, is_thought), run in groupby(pieces, lambda each: (each.get("text") is not None, each.get("thought"))):
        alike = list(run)
        parts += [{"text": "".join(each["text"] for each in alike), "thought": is_thought}] if is_text else alike
    return parts


def _ollama(events: Sequence[Json]) -> Json:
    parts = [fields(each.get("message")) or {"content": each.get("response")} for each in events]
    calls = [call for each in parts for call in each.get("tool_calls") or ()]
    text = "".join(each.get("content") or "" for each in parts)
    return events[-1] | {"done": True, "message": {"role": "assistant", "content": text, "tool_calls": calls}}


def _converse_blocks(events: Sequence[Json]) -> list[Json]:
    """The content blocks that a Converse stream's events add up to."""
    by_index: dict[Any, list[Json]] = {}
    for event in events:
        if body := fields(first(event, "contentBlockStart", "contentBlockDelta")):
            by_index.setdefault(body.get("contentBlockIndex"), []).append(fields(first(body, "start", "delta")))
    blocks: list[Json] = []
    for deltas in by_index.values():
        text = "".join(each.get("text") or "" for each in deltas)
        calls, thoughts, cited = ([each[key] for each in deltas if key in each] for key in _DELTA_KEYS)
        if calls:
            arguments = "".join(each.get("input") or "" for each in calls)
            blocks.append({"toolUse": calls[0] | {"input": decoded(arguments)}})
        if thoughts:
            thought = "".join(each.get("text") or "" for each in thoughts)
            blocks.append({"reasoningContent": {"reasoningText": {"text": thought}}})
        if cited:
            blocks.append({"citationsContent": {"content": [{"text": text}], "citations": cited}})
        elif text and blocks and "text" in blocks[-1]:  # Nova numbers each piece of one text as a block
            blocks[-1]["text"] += text
        elif text:
            blocks.append({"text": text})
    return blocks
