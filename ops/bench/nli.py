"""Times the NLI runtime against `transformers` in fp32, on the pairs that a replay asks for."""

import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from doubtline.connectors.logs import Conversation
from doubtline.connectors.nli.deberta import Array
from doubtline.connectors.nli.loading import default_folder
from doubtline.connectors.nli.runtime import Runtime
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.embedded import verdicts_of
from doubtline.streams.nli import Pair, Reading

_ROUND = 10  # answers; the contenders take turns, so that machine noise hits them all
_SORTED_BATCH = 8
_REPLAY, _WHOLE = "Doubtline, as replay runs it", "Doubtline, every layer"


@dataclass
class _Recorder:
    """Passes calls on to the runtime, and keeps the pairs and the time that they took."""

    runtime: Runtime
    identity: str
    pairs: dict[Pair, bool] = field(default_factory=dict)  # and whether each ran the whole model
    seconds: float = 0.0

    def read(self, pairs: Sequence[Pair]) -> list[Reading]:
        return self._timed(self.runtime.read, pairs, True)

    def skim(self, pairs: Sequence[Pair]) -> list[Reading]:
        return self._timed(self.runtime.skim, pairs, False)

    def _timed(
        self, run: Callable[[Sequence[Pair]], list[Reading]], pairs: Sequence[Pair], whole: bool
    ) -> list[Reading]:
        self.pairs |= dict.fromkeys(pairs, whole)
        began = time.perf_counter()
        readings = run(pairs)
        self.seconds += time.perf_counter() - began
        return readings


def _transformers(settings: Settings) -> Callable[[Sequence[Pair]], Array]:
    try:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer
    except ImportError as error:
        raise DoubtlineError("this benchmark needs torch and transformers; `make bench` installs them") from error
    folder = settings.model or default_folder()
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32).eval()

    def logits(pairs: Sequence[Pair]) -> Array:
        inputs = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            return np.asarray(model(**inputs).logits)

    logits([("It rains.", "It is dry.")])
    return logits


def compare(conversations: Sequence[Conversation], settings: Settings) -> None:
    reference = _transformers(settings)
    detector = settings.detector()
    runtime = detector.nli
    if not isinstance(runtime, Runtime):
        raise DoubtlineError("this benchmark needs the model; leave out --fast")
    seconds: dict[str, float] = defaultdict(float)
    finished: list[bool] = []
    error = 0.0

    def timed(name: str, run: Callable[[Sequence[Pair]], Array], batches: Sequence[Sequence[Pair]]) -> Array:
        runtime.forget()
        began = time.perf_counter()
        logits = np.concatenate([run(batch) for batch in batches])
        seconds[name] += time.perf_counter() - began
        return logits

    for first in range(0, len(conversations), _ROUND):
        answers = []
        for conversation in conversations[first : first + _ROUND]:
            runtime.forget()
            recorder = _Recorder(runtime, runtime.identity)
            list(verdicts_of(conversation.last_only(), replace(detector, nli=recorder)))
            seconds[_REPLAY] += recorder.seconds
            finished += recorder.pairs.values()
            answers += [list(recorder.pairs)] * bool(recorder.pairs)
        if pairs := sorted((pair for answer in answers for pair in answer), key=lambda pair: len("".join(pair))):
            ours = timed(_WHOLE, runtime.logits, answers)
            theirs = timed("transformers, an answer's pairs in a batch", reference, answers)
            error = max(error, float(np.abs(ours - theirs).max()))
            timed("transformers, a pair at a time", reference, [[pair] for pair in pairs])
            batches = [pairs[index : index + _SORTED_BATCH] for index in range(0, len(pairs), _SORTED_BATCH)]
            timed(f"transformers, {_ROUND} answers sorted by length", reference, batches)
    if not finished:
        raise DoubtlineError("a replay of these conversations asks the model nothing")
    print(f"{len(finished)} pairs, of which {np.mean(finished):.0%} ran every layer. Largest logit error: {error:.1e}.")
    print(f"{'':46}{'pairs/s':>8}{'replay is':>11}{'every layer is':>16}")
    for name, taken in seconds.items():
        print(f"{name:46}{len(finished) / taken:8.1f}{taken / seconds[_REPLAY]:10.2f}x{taken / seconds[_WHOLE]:15.2f}x")
