"""Opens an NLI model's folder as one or more ONNX Runtime sessions."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cache
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime
from safetensors import safe_open
from tokenizers import Encoding, Tokenizer

from doubtline.connectors.model import deberta
from doubtline.connectors.model.adapter import Adapter
from doubtline.connectors.model.deberta import Array

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_BEAR_INT8 = ("84079cb92feda911", "5bee3bf26f670b6f")  # the two default models, whose rounding has been measured

Layers = Callable[[Array, Array], Array]  # from the states and the mask of padding, to the next states


class Network(Protocol):
    """A model in stages. Each stage ends at a layer in `stops`, and the last gives the logits."""

    identity: str
    is_exact: bool
    stops: Sequence[int]

    def embed(self, ids: Array, types: Array) -> Array: ...

    def advance(self, stage: int, state: Array, mask: Array) -> Array: ...


@cache
def has_gpu() -> bool:
    """Whether CUDA starts. ONNX Runtime's GPU build offers it on machines with no card, too."""
    if _CUDA not in onnxruntime.get_available_providers():
        return False
    empty = deberta.Graph()
    empty.op("Identity", "input", name="output")
    with redirect_stdout(sys.stderr):  # ONNX Runtime prints its reasons where our results go
        onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        session = onnxruntime.InferenceSession(empty.serialize(["input"], ["output"]), options(), [_CUDA, _CPU])
    started = _CUDA in session.get_providers()
    if not started:
        print("CUDA did not start, so the model runs on the CPU", file=sys.stderr)
    return started


def providers() -> list[Any]:
    # TF32, CUDA's default, moves logits a thousand times further from the CPU's.
    return [(_CUDA, {"use_tf32": 0}), _CPU] if has_gpu() else [_CPU]


def options() -> Any:
    onnxruntime.disable_telemetry_events()
    made = onnxruntime.SessionOptions()
    made.log_severity_level = 3
    made.enable_mem_pattern = False  # it keeps a plan for every shape, and ours vary
    # Each stage has its own threads, and those that spin after a run would starve the next stage's.
    made.add_session_config_entry("session.force_spinning_stop", "1")
    return made


def session_of(graph: deberta.Graph, inputs: list[str], threads: int = 0) -> Any:
    """With `threads` at 0 it takes every core."""
    settings = options()
    settings.intra_op_num_threads = threads
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in graph.weights.values()]
    settings.add_external_initializers(list(graph.weights), values)  # copied, so the arrays can go afterwards
    return onnxruntime.InferenceSession(graph.serialize(inputs, ["output"]), settings, providers())


class Deberta:
    """Built from safetensors, in three stages: up to the early head, up to the other heads, and the last layer."""

    def __init__(
        self, file: Path, config: dict[str, Any], adapter: Adapter | None, exact: bool, threads: int = 0
    ) -> None:
        self._file, self.config, self._adapter, self._threads = file, config, adapter, threads
        self.identity = identity(file)
        self.is_exact = exact or self.identity not in _BEAR_INT8 or has_gpu()
        layers = config["num_hidden_layers"]
        self.stops: Sequence[int] = sorted({layers // 2, layers - 1, layers} - {0})
        self._embeddings = self._stored("deberta.embeddings.word_embeddings.weight")
        self._stages: dict[int, Layers] = {}

    def _stored(self, name: str) -> Array:
        with safe_open(self._file, "np") as tensors:  # type: ignore[no-untyped-call,unused-ignore]
            return np.asarray(tensors.get_tensor(name))

    def tensor(self, name: str) -> Array:
        weight = self._stored(name).astype(np.float32)
        return self._adapter.merged(name, weight) if self._adapter else weight

    def compiled(self, first: int, last: int) -> Layers:
        """The layers from `first` up to `last`, ready to run."""
        graph = deberta.Builder(self.config, self.tensor, first, last, self.is_exact).graph
        session = session_of(graph, ["input", "mask"], self._threads)

        def run(state: Array, mask: Array) -> Array:
            bias = np.where(mask, 0, -1e30).astype(np.float32)[:, None, None, :]
            return np.asarray(session.run(None, {"input": state, "mask": bias})[0])

        return run

    def embed(self, ids: Array, types: Array) -> Array:
        return self._embeddings[ids].astype(np.float32)

    def advance(self, stage: int, state: Array, mask: Array) -> Array:
        if stage not in self._stages:
            self._stages[stage] = self.compiled(*[0, *self.stops][stage : stage + 2])
        return self._stages[stage](state, mask)


class Exported:
    """Any sequence classifier that was exported to ONNX with the usual input names."""

    stops: Sequence[int] = (0,)
    is_exact = True

    def __init__(self, file: Path) -> None:
        self.identity = identity(file)
        self._session = onnxruntime.InferenceSession(str(file), options(), providers())

    def embed(self, ids: Array, types: Array) -> Array:
        return np.stack([ids, types], axis=-1)

    def advance(self, stage: int, state: Array, mask: Array) -> Array:
        inputs = {"input_ids": state[..., 0], "token_type_ids": state[..., 1], "attention_mask": mask}
        wanted = {each.name: inputs[each.name].astype(np.int64) for each in self._session.get_inputs()}
        return np.asarray(self._session.run(None, wanted)[0])


def open_network(folder: Path, config: dict[str, Any], adapter: Adapter | None, exact: bool) -> Network:
    if deberta.supports(config) and (folder / "model.safetensors").is_file():
        return Deberta(folder / "model.safetensors", config, adapter, exact)
    for file in (folder / "model.onnx", folder / "onnx" / "model.onnx"):
        if file.is_file():
            return Exported(file)
    raise ValueError("it has neither model.onnx nor a DeBERTa-v3 model.safetensors")


def open_tokenizer(folder: Path, window: int) -> Tokenizer:
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is text
    tokenizer.no_padding()
    tokenizer.enable_truncation(window)
    return tokenizer


def hypothesis_mask(encoding: Encoding) -> Array:
    """Which tokens are the claim's. A claim with none, such as a blank one, stands for the whole pair."""
    mask = np.array(encoding.attention_mask, bool)
    own = np.array([sequence == 1 for sequence in encoding.sequence_ids]) & mask
    return own if own.any() else mask


def label_order(config: dict[str, Any]) -> list[int]:
    """Where entailment, neutral and contradiction stand among the logits."""
    labels = {str(name).lower()[:6]: int(index) for index, name in config.get("id2label", {}).items()}
    if set(labels) != {"entail", "neutra", "contra"}:
        found = json.dumps(list(config.get("id2label", {}).values()))[:100]
        raise ValueError(f"id2label in config.json must name entailment, neutral and contradiction, but has {found}")
    return [labels["entail"], labels["neutra"], labels["contra"]]


def identity(file: Path) -> str:
    """A digest of blocks from all over the file, which tells models apart without reading all of one."""
    return hashlib.sha256(b"".join(_blocks(file))).hexdigest()[:16]


def _blocks(file: Path) -> Iterator[bytes]:
    size = file.stat().st_size
    with file.open("rb") as stream:
        for position in range(0, size, max(4096, size // 1024)):
            stream.seek(position)
            yield stream.read(4096)
