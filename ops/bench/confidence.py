"""How well logprobs tell wrong answers from right ones: the token check compared with simple baselines."""

import math
import time
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from doubtline.connectors.logs import Logs
from doubtline.ops.evaluation.labels import is_held_out, labelled
from doubtline.ops.evaluation.metrics import Figure, Sample
from doubtline.ops.terminal import LogReader
from doubtline.schemas.errors import DoubtlineError
from doubtline.schemas.events import Message, Token, TokenChunk, subject_of
from doubtline.schemas.state import Windows
from doubtline.streams.detect import confidence
from doubtline.streams.detect.checks import tokens
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of
from doubtline.streams.steps import claims, token_risk


def _logprobs(tokens: Sequence[Token]) -> list[float]:
    return [each.logprob for each in tokens if confidence.is_usable(each.logprob)]


def _entropies(tokens: Sequence[Token]) -> list[float]:
    return list(map(confidence.entropy, tokens))


_BASELINES: dict[str, Callable[[Sequence[Token]], float]] = {
    "lowest probability": lambda tokens: 1 - math.exp(min(_logprobs(tokens))),
    "geometric mean": lambda tokens: 1 - math.exp(fmean(_logprobs(tokens))),
    "mean entropy": lambda tokens: fmean(_entropies(tokens)),
    "highest entropy": lambda tokens: max(_entropies(tokens)),
}


def compare(file: Path, detector: Detector) -> None:
    rows = [
        (conversation, labels.expect == "flag", group)
        for conversation, labels, group in labelled(LogReader(Logs([file])))
        if labels.expect in ("flag", "allow") and is_held_out(group)
        if _logprobs(conversation.messages[-1].logprobs or ())
    ]
    if not rows:
        raise DoubtlineError(f"{file} has no held-out rows that are labelled and end in an answer with logprobs")
    conversations, wrong, groups = zip(*rows, strict=True)
    answers = [each.messages[-1] for each in conversations]
    verdicts = [verdict for each in conversations for verdict in verdicts_of(each.last_only(), detector)]
    scores = {"Doubtline's risk": [each.risk for each in verdicts]}
    scores |= {name: [score(each.logprobs or ()) for each in answers] for name, score in _BASELINES.items()}
    scores |= _uqlm_risks(
        [each.row["messages"][-1]["logprobs"]["content"] for each in conversations], answers, detector
    )
    print(f"{len(rows)} held-out answers, of which {sum(wrong)} are wrong. Brackets hold 95% intervals.")
    for name, risks in scores.items():
        print(f"AUROC, {name}: {_format(Sample(wrong, wrong, risks, groups).auroc())}")
    flags = {
        "A verdict flags": [each.decision != "ALLOW" for each in verdicts],
        "An early warning fires on": [_gets_warning(each, detector) for each in answers],
    }
    for name, flagged in flags.items():
        sample = Sample(wrong, flagged, flagged, groups)
        print(f"{name} {_format(sample.recall())} of wrong answers and {_format(sample.false_flags())} of right ones.")


def _uqlm_risks(logprobs: list[Any], answers: Sequence[Message], detector: Detector) -> dict[str, list[float]]:
    """The risks of uqlm's scorers, where it is installed. It also prints their speed beside ours."""
    if find_spec("uqlm") is None:
        return {}
    from uqlm.white_box.single_logprobs import SingleLogprobsScorer
    from uqlm.white_box.top_logprobs import TopLogprobsScorer

    scorers = SingleLogprobsScorer(), TopLogprobsScorer(top_k_logprobs=len(logprobs[0][0]["top_logprobs"]))
    began = time.perf_counter()
    found = {name: values for scorer in scorers for name, values in scorer.evaluate(logprobs).items()}
    theirs = time.perf_counter() - began
    for each in answers:
        tokens.run(next(claims.cases([each], detector)))
    ours = time.perf_counter() - began - theirs
    print(f"Answers a second: the token check {len(answers) / ours:.0f}, uqlm's scorers {len(answers) / theirs:.0f}.")
    return {f"uqlm's {name}": [1 - each for each in values] for name, values in found.items()}


def _gets_warning(answer: Message, detector: Detector) -> bool:
    chunk = TokenChunk(**subject_of(answer), index=0, offset=0, tokens=answer.logprobs or ())
    return bool(token_risk.step(Windows(), chunk, detector)[1])


def _format(figure: Figure | None) -> str:
    return f"{figure.value:.3f} ({figure.low:.2f}–{figure.high:.2f})" if figure else "n/a"
