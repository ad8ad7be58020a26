"""The verifier's upper layers in torch, with the LoRA factors and heads that are trained.

The lowest quarter of the layers is frozen, so it runs in ONNX Runtime, exactly as it does for users.
"""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
import torch
from torch import Tensor, nn
from torch.nn import functional

from doubtline.connectors.model import deberta, models
from doubtline.connectors.model.adapter import Adapter
from doubtline.connectors.model.deberta import WINDOW, Array
from doubtline.connectors.model.quantize import Int8Products

_RANK = 16
_LORA_GAIN = 2.0
_FIRST_SCALE = 0.5  # an NLI model is far too sure of itself on real answers
_ADAPTED = (
    "attention.self.query_proj",
    "attention.self.value_proj",
    "attention.output.dense",
    "intermediate.dense",
    "output.dense",
)
_HEADS = {"early": 3, "claim": 3, "marks": 1}
_FEW_MARKED = -3.0  # the log odds that a token is at fault, before any training

Product = Callable[[Tensor], Tensor]


class Logits(NamedTuple):
    early: Tensor  # (batch, 3), in the order of `Probabilities`
    final: Tensor
    marks: Tensor  # (batch, tokens)


class _Int8Product(torch.autograd.Function):  # type: ignore[misc]
    """A product with a frozen matrix, in 8-bit integers both ways. On a CPU that is far quicker than floats."""

    @staticmethod
    def forward(context: Any, state: Tensor, forward: Product, backward: Product) -> Tensor:
        context.product = backward
        return forward(state)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return context.product(gradient), None, None


def _compiled(write: Callable[[Int8Products], str]) -> Product:
    graph = deberta.Graph()
    graph.op("Identity", write(Int8Products(graph.op)), name="output")
    session: onnxruntime.InferenceSession = models.session_of(graph, threads=1, keeps_memory=False)
    return lambda state: torch.from_numpy(session.run(None, {"input": state.detach().contiguous().numpy()})[0])


class TrainableNetwork:
    def __init__(self, base: models.Deberta, start: Adapter | None, device: torch.device) -> None:
        self._base, self._device, config = base, device, base.config
        self._order = models.label_order(config)
        self._heads, self._width = config["num_attention_heads"], config["hidden_size"]
        frozen = max(1, base.stops[-1] // 4)
        self._layers = [f"deberta.encoder.layer.{each}" for each in range(frozen, base.stops[-1])]
        self._before_exit = base.stops[0] - frozen  # how many of them the early head reads
        self._lower = base.compiled(range(frozen))
        self._frozen: dict[str, Tensor] = {}
        self._products: dict[str, Product] = {}
        self.trained: dict[str, Tensor] = {"scale": torch.tensor([_FIRST_SCALE])}
        by_distance = deberta.position_embeddings(config, base.tensor)[deberta.buckets(config)]
        self._positions = torch.tensor(by_distance, device=device)
        for layer in self._layers:
            self._add_layer(layer, by_distance)
        for name in ("pooler.dense", "classifier"):
            self._keep(f"{name}.weight", f"{name}.bias")
        for name, size in _HEADS.items():
            self.trained[f"{name}.weight"] = torch.zeros(size, self._width)
            self.trained[f"{name}.bias"] = torch.full([size], _FEW_MARKED if name == "marks" else 0.0)
        for name, tensor in start.tensors.items() if start else ():
            self.trained[name] = torch.tensor(tensor / (_LORA_GAIN if name.endswith(".up") else 1))
        self.trained = {name: tensor.to(device).requires_grad_() for name, tensor in self.trained.items()}

    def _keep(self, *names: str) -> None:
        self._frozen |= {name: torch.tensor(self._base.tensor(name), device=self._device) for name in names}

    def _add_layer(self, layer: str, positions: Array) -> None:
        tensor = self._base.tensor
        for norm in ("attention.output.LayerNorm", "output.LayerNorm"):
            self._keep(f"{layer}.{norm}.weight", f"{layer}.{norm}.bias")
        for module in (*_ADAPTED, "attention.self.key_proj"):
            name = f"{layer}.{module}"
            weight = tensor(f"{name}.weight")
            self._keep(f"{name}.bias")
            self._products[name] = self._product(layer, module, weight)
            if module in _ADAPTED:
                self.trained[f"{name}.down"] = nn.init.kaiming_uniform_(torch.empty(_RANK, weight.shape[1]), 5**0.5)
                self.trained[f"{name}.up"] = torch.zeros(weight.shape[0], _RANK)
            if module.endswith(("query_proj", "key_proj")):
                table = positions @ weight.T + tensor(f"{name}.bias")
                self._frozen[f"{name}.positions"] = torch.tensor(table, device=self._device)

    def _product(self, layer: str, module: str, weight: Array) -> Product:
        if self._device.type != "cpu" or self._base.is_exact:
            matrix = torch.tensor(weight, device=self._device)
            return lambda state: functional.linear(state, matrix)
        gain = self._base.tensor(f"{layer}.attention.output.LayerNorm.weight")
        if module == "intermediate.dense":
            forward = _compiled(lambda products: products.widening("input", weight.T, gain))
        elif module == "output.dense":
            forward = _compiled(lambda products: products.narrowing("input", weight.T))
        else:
            forward = _compiled(lambda products: products.plain("input", weight.T))
        backward = _compiled(lambda products: products.plain("input", weight))
        return lambda state: _Int8Product.apply(state, forward, backward)

    def adapter(self) -> Adapter:
        tensors = {
            name: tensor.detach().cpu().numpy() * np.float32(_LORA_GAIN if name.endswith(".up") else 1)
            for name, tensor in self.trained.items()
        }
        return Adapter(self._base.identity, tensors)

    def __call__(self, ids: Array, mask: Array, hypothesis: Array) -> Logits:
        """All three are (batch, tokens). `mask` is false on padding, and `hypothesis` true on the claim's tokens."""
        unpadded = (row[is_text] for row, is_text in zip(ids, mask, strict=True))
        lower = [torch.from_numpy(self._lower(self._base.embed(each, each))) for each in unpadded]
        state = nn.utils.rnn.pad_sequence(lower, batch_first=True).to(self._device)
        bias = torch.tensor(np.where(mask, 0, -1e30), dtype=torch.float32, device=self._device)[:, None, :]
        mean = torch.tensor(hypothesis / hypothesis.sum(1, keepdims=True), dtype=torch.float32, device=self._device)
        for layer in self._layers[: self._before_exit]:
            state = self._layer(layer, state, state, bias)
        early = self._head("early", torch.einsum("bt,btw->bw", mean, state))
        for layer in self._layers[self._before_exit : -1]:
            state = self._layer(layer, state, state, bias)
        first = self._layer(self._layers[-1], state[:, :1], state, bias)[:, 0]
        pooled = functional.gelu(functional.linear(first, *self._pair("pooler.dense")))
        own = functional.linear(pooled, *self._pair("classifier"))[:, self._order]
        final = self.trained["scale"] * own + self._head("claim", torch.einsum("bt,btw->bw", mean, state))
        return Logits(early, final, self._head("marks", state)[..., 0])

    def _pair(self, name: str) -> Sequence[Tensor]:
        return self._frozen[f"{name}.weight"], self._frozen[f"{name}.bias"]

    def _head(self, name: str, state: Tensor) -> Tensor:
        return functional.linear(state, self.trained[f"{name}.weight"], self.trained[f"{name}.bias"])

    def _with_lora(self, name: str, state: Tensor, frozen: Tensor) -> Tensor:
        if f"{name}.up" not in self.trained:
            return frozen
        low = functional.linear(state, self.trained[f"{name}.down"]).flatten(0, -2)
        return torch.addmm(frozen.flatten(0, -2), low, self.trained[f"{name}.up"].T, alpha=_LORA_GAIN).view_as(frozen)

    def _dense(self, name: str, state: Tensor) -> Tensor:
        return self._with_lora(name, state, self._products[name](state) + self._frozen[f"{name}.bias"])

    def _split_heads(self, state: Tensor) -> Tensor:
        return state.unflatten(-1, (self._heads, -1)).movedim(-2, 0).contiguous()

    def _layer(self, name: str, rows: Tensor, state: Tensor, bias: Tensor) -> Tensor:
        """The next states of `rows`, which are the first tokens of `state` or all of them."""
        query, key, tokens = f"{name}.attention.self.query_proj", f"{name}.attention.self.key_proj", state.shape[1]
        queries, keys = self._split_heads(self._dense(query, rows)), self._split_heads(self._dense(key, state))
        values = self._split_heads(self._dense(f"{name}.attention.self.value_proj", state))
        # The position tables come from the same projections as the text's, so the query's LoRA changes one too.
        reach = slice(WINDOW - tokens, WINDOW + tokens)
        position_queries = self._with_lora(query, self._positions[reach], self._frozen[f"{query}.positions"][reach])
        position_keys = self._frozen[f"{key}.positions"][reach.start + 1 : reach.stop + 1].flip(0)
        scale = 1 / math.sqrt(3 * queries.shape[-1])
        queries, position_queries = queries * scale, position_queries * scale
        scores = torch.add(queries @ keys.mT, bias).add_(_by_position(queries, self._split_heads(position_keys)))
        scores += _by_position(keys, self._split_heads(position_queries)).mT[:, :, : rows.shape[1]]
        mixed = (scores.softmax(-1) @ values).movedim(0, -2).flatten(2)
        rows = self._residual(f"{name}.attention.output", mixed, rows)
        return self._residual(f"{name}.output", functional.gelu(self._dense(f"{name}.intermediate.dense", rows)), rows)

    def _residual(self, name: str, update: Tensor, state: Tensor) -> Tensor:
        state = state + self._dense(f"{name}.dense", update)
        epsilon = self._base.config["layer_norm_eps"]
        gain, bias = self._pair(f"{name}.LayerNorm")
        return functional.layer_norm(state, [self._width], gain, bias, epsilon)


def _by_position(content: Tensor, positions: Tensor) -> Tensor:
    """Scores (heads, batch, rows, width) against the table of distances, for each pair of tokens."""
    scores = content.flatten(1, 2) @ positions.mT
    return _Skew.apply(scores.unflatten(1, content.shape[1:3]))


class _Skew(torch.autograd.Function):  # type: ignore[misc]
    """Turns [row, distance] into [row, column] with no copy: each row starts one element earlier than the last."""

    @staticmethod
    def forward(context: Any, scores: Tensor) -> Tensor:
        context.shape = scores.shape
        return _Skew.view(scores)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        whole = gradient.new_zeros(context.shape)
        _Skew.view(whole).copy_(gradient)
        return whole

    @staticmethod
    def view(scores: Tensor) -> Tensor:
        tokens = scores.shape[-1] // 2
        return scores.as_strided((*scores.shape[:-1], tokens), (*scores.stride()[:2], 2 * tokens - 1, 1), tokens)
