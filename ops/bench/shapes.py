"""`bench shapes`: what degenerate answers and evidence cost, at a tenth of the limits and at the limits."""

import json
import time
from collections.abc import Callable
from itertools import count
from typing import Any

from doubtline.connectors.llm.chat import read_conversation
from doubtline.connectors.settings import Detection
from doubtline.streams import limits
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of

Turns = list[dict[str, Any]]
Piece = Callable[[int], str]
_FACT = "The depot in Arlow handled 1,100 parcels in May, and 11 were late."


def _text(size: int, piece: Piece, opening: str = "") -> str:
    pieces, length = [opening], len(opening)
    for number in count(1):
        if (length := length + len(next_piece := piece(number))) > size:
            break
        pieces.append(next_piece)
    return "".join(pieces)


def _exchange(answer: str, question: str = "What are the values?", **more: Any) -> Turns:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": answer, **more}]


def _after_result(result: str, answer: str = _FACT, tool: str = "get_report") -> Turns:
    call = {"id": "1", "function": {"name": tool, "arguments": '{"path": "report.py"}'}}
    asked, answered = _exchange(answer)
    return [asked, {"role": "assistant", "tool_calls": [call]}, {"role": "tool", "content": result}, answered]


def _sentence(number: int) -> str:
    return f"Depot {number} handled {1000 + 7 * number} parcels for ${3 * number}.50 on {1 + number % 28} May. "


def _rows(size: int) -> str:
    rows = _text(size, lambda n: json.dumps({"depot": f"D{n}", "parcels": 1000 + 7 * n, "late": n % 50}) + ",")
    return f"[{rows[:-1]}]"


_REPEATS: dict[str, tuple[Piece, str]] = {
    "one number, repeated": (lambda _: "1, ", "The values are "),
    "distinct numbers": (lambda n: f"{13 * n + 100}, ", "The values are "),
    "distinct prices": (lambda n: f"${n}.{n % 90 + 10}, ", "The prices are "),
    "dates and times": (lambda n: f"{1 + n % 28} May at {n % 24}:{n % 50 + 10}, ", "It runs on "),
    "ids and links": (lambda n: f"AB-{n}X https://a.example/{n} ", "See "),
    "one word, repeated": (lambda _: "very ", "It is "),
    "one sentence, repeated": (lambda _: f"{_FACT} ", ""),
    "distinct sentences": (_sentence, ""),
    "courtesies": (lambda _: "Sorry, ", ""),
    "no spaces": (lambda _: "a1", ""),
    "punctuation": (lambda _: "(*[.", ""),
    "line breaks": (lambda _: "- a\n\n", ""),
    "citations": (lambda n: f"[{n % 90}]", _FACT),
    "a table": (lambda n: f"| D{n} | {n + 100} | {n} |\n", "| Depot | Parcels | Late |\n|---|---|---|\n"),
    "reasoning marks": (lambda _: "<think>a</think>`<|channel|>", ""),
}


def _answer_shape(piece: Piece, opening: str) -> Callable[[int, int], Turns]:
    return lambda answer, _: _exchange(_text(answer, piece, opening), context=[_FACT])


# Each takes the size of an answer and of its evidence, in characters.
SHAPES: dict[str, Callable[[int, int], Turns]] = {
    **{f"answer: {name}": _answer_shape(*loop) for name, loop in _REPEATS.items()},
    "answer: JSON": lambda answer, _: _exchange(_rows(answer), context=[_FACT]),
    "answer: numbers, twice": lambda answer, _: (
        2 * _exchange(_text(answer, _REPEATS["distinct numbers"][0], "They are "))
    ),
    "answer: numbers, with samples": lambda answer, _: _exchange(
        _text(answer, _REPEATS["distinct numbers"][0], "They are "),
        alternatives=[_text(answer, lambda n: f"{n}, ")] * 2,
    ),
    "evidence: prose": lambda _, evidence: _exchange(_FACT, context=[_text(evidence, _sentence)]),
    "evidence: numbers": lambda _, evidence: _exchange(
        _FACT, context=[_text(evidence, lambda n: f"{n}, ", "Counts: ")]
    ),
    "evidence: rows": lambda _, evidence: _after_result(_rows(evidence)),
    "evidence: CSV": lambda _, evidence: _after_result(_text(evidence, lambda n: f"D{n},{n}\n", "depot,parcels\n")),
    "evidence: brackets": lambda _, evidence: _after_result(_text(evidence, lambda _: '[{"a', ""), tool="search"),
    "prompt: passages": lambda _, evidence: _exchange(_FACT, _text(evidence, lambda n: f"[{n}] {_sentence(n)}\n")),
    "prompt: tags": lambda _, evidence: _exchange(_FACT, _text(evidence, lambda n: f"<a{n % 9}>\nNotes:\n</a{n % 7}>")),
    "both: sentences": lambda answer, evidence: _exchange(
        _text(answer, _sentence), context=[_text(evidence, _sentence)]
    ),
    "both: misquotes": lambda answer, evidence: _exchange(
        _text(answer, lambda n: f"You said that depot {n} was late. "), _text(evidence, _sentence)
    ),
    "both: rows": lambda answer, evidence: _after_result(_rows(evidence), _text(answer, _sentence)),
}


def seconds_for(turns: Turns, detector: Detector) -> float:
    """CPU seconds. Parsed texts are cached, so a shape should not reuse the text of another shape."""
    messages = read_conversation({"messages": turns}, "shape")
    began = time.process_time()
    list(verdicts_of(messages, detector))
    return time.process_time() - began


def growth(settings: Detection) -> None:
    detector = settings.detector()
    seconds_for(_exchange(_FACT, context=[_FACT]), detector)
    ratios, longest = [], 0.0
    for name, make in SHAPES.items():
        sizes = [(limits.ANSWER_CHARACTERS // part, limits.CONTEXT_CHARACTERS // part) for part in (10, 1)]
        small, large = (seconds_for(make(*size), detector) for size in sizes)
        print(f"{name:<32}{small:>7.3f} s{large:>8.3f} s{large / small:>6.1f} times", flush=True)
        ratios.append(large / small)
        longest = max(longest, large)
    print(f"Over {len(SHAPES)} shapes, ten times the size costs at most {max(ratios):.1f} times the CPU.")
    print(f"At the limits, the slowest takes {longest:.1f} s.")
