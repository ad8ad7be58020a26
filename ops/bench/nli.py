"""Times whole replays against `transformers`, which reads each sentence against its context."""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from doubtline.connectors.logs import Conversation
from doubtline.connectors.model.deberta import WINDOW, Array
from doubtline.connectors.model.loading import find_model, load_model
from doubtline.connectors.model.runtime import Runtime
from doubtline.ops.settings import Settings
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.text.segments import segments
from doubtline.streams.detector import Detector
from doubtline.streams.engines.embedded.engine import verdicts_of
from doubtline.streams.ports.verifier import Pair, Prediction

_OURS, _FP32, _BF16 = "Doubtline", "transformers fp32, a sentence at a time", "transformers bf16, a sentence at a time"
# Without hardware support, bf16 is many times slower than fp32. It is then timed on only this many answers.
_BF16_ANSWERS = 2

Logits = Callable[[Sequence[Pair]], Array]


@dataclass
class _Recorder:
    """Passes calls on to the runtime, and keeps the pairs."""

    runtime: Runtime
    identity: str
    is_trained = True
    pairs: dict[Pair, bool] = field(default_factory=dict)  # True if the pair went through every layer

    def read(self, pairs: Sequence[Pair]) -> list[Prediction]:
        self.pairs |= dict.fromkeys(pairs, True)
        return self.runtime.read(pairs)

    def skim(self, pairs: Sequence[Pair]) -> list[Prediction]:
        self.pairs |= dict.fromkeys(pairs, False)
        return self.runtime.skim(pairs)

    def multilingual(self) -> None:
        return None


def _transformers(settings: Settings, precision: str) -> Logits:
    try:
        import torch
        from transformers import AutoModelForSequenceClassification, AutoTokenizer
    except ImportError as error:
        raise DoubtlineError("this benchmark needs torch and transformers; `make bench` installs them") from error
    folder = find_model(settings.detection.model).base
    tokenizer = AutoTokenizer.from_pretrained(folder, model_max_length=WINDOW)
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=getattr(torch, precision)).eval()

    def logits(pairs: Sequence[Pair]) -> Array:
        inputs = tokenizer(*map(list, zip(*pairs, strict=True)), padding=True, truncation=True, return_tensors="pt")
        with torch.inference_mode():
            return np.asarray(model(**inputs).logits.float())

    logits([("It rains.", "It is dry.")])
    return logits


def _plain_pairs(conversation: Conversation) -> list[Pair]:
    """The context is cut off at the model's window, which is the cheapest way to read a long one."""
    answer = conversation.messages[-1]
    context = "\n".join(document.text for document in answer.context or ())
    return [(context, answer.content[each.start : each.end]) for each in segments(answer.content) if context]


def _replay(conversation: Conversation, detector: Detector) -> None:
    list(verdicts_of(conversation.last_only(), detector))


def compare(conversations: Sequence[Conversation], settings: Settings) -> None:
    fp32, bf16 = _transformers(settings, "float32"), _transformers(settings, "bfloat16")
    detector = settings.detection.detector()
    runtime = detector.verifier
    if not isinstance(runtime, Runtime):
        raise DoubtlineError("this benchmark needs the model; leave out --fast")
    if not (conversations := [each for each in conversations if _plain_pairs(each)]):
        raise DoubtlineError("this benchmark needs conversations that end in an answer with context")
    seconds: dict[str, list[float]] = defaultdict(list)
    depths = Counter[bool]()
    exact = load_model(settings.detection.model, exact=True)
    gaps: list[float] = []

    # Every implementation runs on each answer in turn, so that machine noise affects them all.
    for number, conversation in enumerate(conversations):
        runtime.forget()
        exact.forget()
        recorder, plain = _Recorder(runtime, runtime.identity), _plain_pairs(conversation)
        contenders: dict[str, Callable[[], object]] = {
            _OURS: partial(_replay, conversation, replace(detector, verifier=recorder)),
            "Doubtline in floats": partial(_replay, conversation, replace(detector, verifier=exact)),
            _FP32: partial(_one_by_one, fp32, plain),
            "transformers fp32, an answer in a batch": partial(fp32, plain),
        }
        if number < _BF16_ANSWERS or sum(seconds[_BF16][:_BF16_ANSWERS]) < sum(seconds[_FP32][:_BF16_ANSWERS]):
            contenders[_BF16] = partial(_one_by_one, bf16, plain)
        for name, run in contenders.items():
            began = time.perf_counter()
            run()
            seconds[name].append(time.perf_counter() - began)
        depths.update(recorder.pairs.values())
        if pairs := list(recorder.pairs):
            ours, in_floats = (np.array([each.labels for each in one.read(pairs)]) for one in (runtime, exact))
            gaps += np.abs(ours - in_floats).max(axis=1).tolist()
    print(f"Doubtline read {depths.total()} pairs, {depths[True]} of them with every layer.")
    print(f"In int8, probabilities are off by {np.mean(gaps):.3f} on average, and {max(gaps):.3f} at most.")
    print(f"{'':42}{'answers':>8}{'a second':>10}{'Doubtline is':>14}")
    for name, taken in seconds.items():
        ratio = sum(taken) / sum(seconds[_OURS][: len(taken)])
        print(f"{name:42}{len(taken):8}{len(taken) / sum(taken):10.3f}{ratio:13.1f}x")


def _one_by_one(logits: Logits, pairs: Sequence[Pair]) -> list[Array]:
    return [logits([pair]) for pair in pairs]
