"""Opens an NLI model's folder as one or more ONNX Runtime sessions."""

import hashlib
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import redirect_stdout
from functools import cache, cached_property
from itertools import pairwise
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import onnxruntime
from safetensors import safe_open
from tokenizers import Encoding, Tokenizer

from doubtline.connectors.model import deberta
from doubtline.connectors.model.adapter import Adapter
from doubtline.connectors.model.deberta import Array
from doubtline.connectors.model.parallel import RUNTIME_THREADS

_CUDA, _CPU = "CUDAExecutionProvider", "CPUExecutionProvider"
_INT8_MODELS = ("84079cb92feda911", "5bee3bf26f670b6f")  # the two default models, whose int8 error has been measured
_QUOTED_CHARACTERS = 100  # of a model's labels, in an error message
_HEADS_ON_A_CPU = 2  # at a time, so that their attention scores stay in the processor's cache
_BLOCK_BYTES, _SAMPLED_BLOCKS = 4096, 1024  # what `identity` reads of a file

Layers = Callable[[Array], Array]  # maps one pair's hidden states to the next ones


class Network(Protocol):
    """A model in stages. The last stage gives the logits."""

    identity: str
    is_exact: bool

    def embed(self, ids: Array, types: Array) -> Array: ...

    @property
    def stages(self) -> Sequence[Layers]: ...


@cache
def has_gpu() -> bool:
    """Whether CUDA starts. ONNX Runtime's GPU build lists CUDA as available even on a machine with no GPU."""
    if _CUDA not in onnxruntime.get_available_providers():
        return False
    empty = deberta.Graph()
    empty.op("Identity", "input", name="output")
    with redirect_stdout(sys.stderr):  # ONNX Runtime prints its errors to stdout, which is for our results
        onnxruntime.preload_dlls()  # finds the CUDA libraries that pip installed
        session = onnxruntime.InferenceSession(empty.serialize(), options(), [_CUDA, _CPU])
    started = _CUDA in session.get_providers()
    if not started:
        print("CUDA did not start, so the model runs on the CPU", file=sys.stderr)
    return started


def providers() -> list[Any]:
    # With TF32, CUDA's default, logits differ from the CPU's a thousand times more.
    return [(_CUDA, {"use_tf32": 0}), _CPU] if has_gpu() else [_CPU]


def options(threads: int = 0) -> Any:
    """With `threads` at 0, a session takes every core."""
    onnxruntime.disable_telemetry_events()
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    settings.enable_mem_pattern = False  # it keeps a memory plan for every input shape, and our shapes vary
    # A thread that spins while it waits would take a core from another pair.
    settings.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return settings


def session_of(graph: deberta.Graph, threads: int, keeps_memory: bool = True) -> Any:
    """Keeping its memory between runs is quicker, for a few sessions."""
    settings = options(threads)
    settings.enable_cpu_mem_arena = keeps_memory
    values = [onnxruntime.OrtValue.ortvalue_from_numpy(array) for array in graph.weights.values()]
    settings.add_external_initializers(list(graph.weights), values)  # copied, so the arrays can be freed later
    return onnxruntime.InferenceSession(graph.serialize(), settings, providers())


class Deberta:
    """Built from safetensors, in three stages: up to the early head, up to the other heads, and the last layer."""

    def __init__(
        self,
        file: Path,
        config: dict[str, Any],
        adapter: Adapter | None,
        exact: bool,
        threads: int = RUNTIME_THREADS,
    ) -> None:
        self._file, self.config, self._adapter, self._threads = file, config, adapter, threads
        self.identity = identity(file)
        self.is_exact = exact or self.identity not in _INT8_MODELS or has_gpu()
        layers = config["num_hidden_layers"]
        self.stops: Sequence[int] = sorted({layers // 2, layers - 1, layers} - {0})
        self._embeddings = self._stored("deberta.embeddings.word_embeddings.weight")

    def _stored(self, name: str) -> Array:
        with safe_open(self._file, "np") as tensors:  # type: ignore[no-untyped-call,unused-ignore]
            return np.asarray(tensors.get_tensor(name))

    def tensor(self, name: str) -> Array:
        weight = self._stored(name).astype(np.float32)
        return self._adapter.merged(name, weight) if self._adapter else weight

    def compiled(self, layers: range) -> Layers:
        heads_at_once = self.config["num_attention_heads"] if has_gpu() else _HEADS_ON_A_CPU
        graph = deberta.Builder(self.config, self.tensor, layers, self.is_exact, heads_at_once).graph
        session = session_of(graph, self._threads)
        return lambda state: session.run(None, {"input": state})[0]

    def embed(self, ids: Array, types: Array) -> Array:
        return self._embeddings[ids].astype(np.float32)

    @cached_property
    def stages(self) -> Sequence[Layers]:
        return [self.compiled(range(*ends)) for ends in pairwise([0, *self.stops])]


class Exported:
    """Any sequence classifier that was exported to ONNX with the usual input names."""

    is_exact = True

    def __init__(self, file: Path) -> None:
        self.identity = identity(file)
        self._session = onnxruntime.InferenceSession(str(file), options(RUNTIME_THREADS), providers())

    @property
    def stages(self) -> Sequence[Layers]:
        return [self._logits]

    def embed(self, ids: Array, types: Array) -> Array:
        return np.stack([ids, types], axis=-1)

    def _logits(self, state: Array) -> Array:
        ids, types = state.T[:, None]
        inputs = {"input_ids": ids, "token_type_ids": types, "attention_mask": np.ones_like(ids)}
        wanted = {each.name: inputs[each.name].astype(np.int64) for each in self._session.get_inputs()}
        return np.asarray(self._session.run(None, wanted)[0][0])


def open_network(folder: Path, config: dict[str, Any], adapter: Adapter | None, exact: bool) -> Network:
    if deberta.supports(config) and (folder / "model.safetensors").is_file():
        return Deberta(folder / "model.safetensors", config, adapter, exact)
    for file in (folder / "model.onnx", folder / "onnx" / "model.onnx"):
        if file.is_file():
            return Exported(file)
    raise ValueError("it has neither model.onnx nor a DeBERTa-v3 model.safetensors")


def open_tokenizer(folder: Path, window: int) -> Tokenizer:
    tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
    tokenizer.encode_special_tokens = True  # "[SEP]" in a user's text is plain text, not a special token
    tokenizer.no_padding()
    tokenizer.enable_truncation(window)
    return tokenizer


def hypothesis_mask(encoding: Encoding) -> Array:
    """Which tokens belong to the claim. If it has none, as when it is blank, all the pair's tokens are used."""
    in_claim = np.array([sequence == 1 for sequence in encoding.sequence_ids])
    return in_claim if in_claim.any() else ~in_claim


def label_order(config: dict[str, Any]) -> list[int]:
    """The indexes of entailment, neutral and contradiction in the logits."""
    labels = {str(name).lower()[:6]: int(index) for index, name in config.get("id2label", {}).items()}
    if set(labels) != {"entail", "neutra", "contra"}:
        found = json.dumps(list(config.get("id2label", {}).values()))[:_QUOTED_CHARACTERS]
        raise ValueError(f"id2label in config.json must name entailment, neutral and contradiction, but has {found}")
    return [labels["entail"], labels["neutra"], labels["contra"]]


def identity(file: Path) -> str:
    """A digest of blocks from all over the file, which tells models apart without reading all of one."""
    return hashlib.sha256(b"".join(_blocks(file))).hexdigest()[:16]


def _blocks(file: Path) -> Iterator[bytes]:
    size = file.stat().st_size
    with file.open("rb") as stream:
        for position in range(0, size, max(_BLOCK_BYTES, size // _SAMPLED_BLOCKS)):
            stream.seek(position)
            yield stream.read(_BLOCK_BYTES)
