"""Writes a DeBERTa-v2/v3 classifier as an ONNX graph, straight from its weights.

It computes what `transformers` does, with less work: the position projections are constants, each relative-position
lookup is a reshape, and the last layer runs for the first token alone.
"""

import math
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from doubtline.connectors.model.quantize import Int8Products, Products

Array = NDArray[Any]
WINDOW = 512
_RUNTIME_DOMAIN = "com.microsoft"  # ONNX Runtime's own operators
_TO_END = 2**62  # as the end of a Slice, this means the end of the axis


class Graph:
    """Collects nodes, and keeps large arrays aside so that they never pass through protobuf."""

    def __init__(self) -> None:
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.weights: dict[str, Array] = {}

    def op(self, kind: str, *inputs: str | Array | list[int], name: str = "", **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        name = name or f"n{len(self.nodes)}"
        domain = _RUNTIME_DOMAIN if kind in ("BiasGelu", "MatMulIntegerToFloat", "SkipLayerNormalization") else ""
        self.nodes.append(helper.make_node(kind, names, [name], domain=domain, **attributes))
        return name

    def constant(self, value: Array | list[int]) -> str:
        name = f"c{len(self.initializers)}"
        array = np.array(value, np.int64) if isinstance(value, list) else np.ascontiguousarray(value)
        if array.ndim < 2:
            self.initializers.append(numpy_helper.from_array(array, name))
            return name
        kind = helper.np_dtype_to_tensor_dtype(array.dtype)
        tensor = TensorProto(name=name, data_type=kind, dims=array.shape, data_location=TensorProto.EXTERNAL)
        tensor.external_data.add(key="location", value="memory")
        self.initializers.append(tensor)
        self.weights[name] = array
        return name

    def serialize(self, inputs: list[str], outputs: list[str]) -> bytes:
        def floats(names: list[str]) -> list[Any]:
            return [helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in names]

        graph = helper.make_graph(self.nodes, "deberta", floats(inputs), floats(outputs), self.initializers)
        operators = [helper.make_opsetid("", 20), helper.make_opsetid(_RUNTIME_DOMAIN, 1)]
        model = helper.make_model(graph, opset_imports=operators, ir_version=9)
        return bytes(model.SerializeToString())


def supports(config: Mapping[str, Any]) -> bool:
    """Whether this is the v3 layout, the only one that `Builder` writes."""
    attention = config.get("pos_att_type") or []
    return bool(
        config.get("model_type") == "deberta-v2"
        and config.get("relative_attention")
        and config.get("share_att_key")
        and config.get("norm_rel_ebd") == "layer_norm"
        and config.get("position_buckets", 0) > 0
        and set(attention.split("|") if isinstance(attention, str) else attention) == {"c2p", "p2c"}
        and not config.get("position_biased_input", True)
        and not config.get("type_vocab_size")
        and not config.get("conv_kernel_size")
        and config.get("hidden_act") == config.get("pooler_hidden_act") == "gelu"
    )


class Builder:
    """Builds the layers `first` up to `last`, so that a caller can stop between two graphs.

    Inputs: `input` (batch, tokens, width), word embeddings or the previous graph's `output`, and `mask`
    (batch, 1, 1, tokens), 0 on text and very negative on padding. `output` is the logits after the final layer.
    """

    def __init__(
        self, config: Mapping[str, Any], tensor: Callable[[str], Array], first: int, last: int, exact: bool
    ) -> None:
        self.graph = Graph()
        self.products = (Products if exact else Int8Products)(self.graph.op)
        self.op = self.graph.op
        self.tensor = tensor
        self.heads: int = config["num_attention_heads"]
        self.head_width: int = config["hidden_size"] // self.heads
        self.epsilon: float = config["layer_norm_eps"]
        self.positions = position_embeddings(config, tensor)
        self.buckets = buckets(config)
        self.tokens = self.op("Shape", "input", start=1, end=2)
        # The range of rows in `buckets` for the distances that occur in a text of this length.
        self.reach = self.op("Sub", [WINDOW], self.tokens), self.op("Add", [WINDOW], self.tokens)

        state = "input"
        if first == 0:
            state = self.op(
                "LayerNormalization",
                state,
                *self._weight_and_bias("deberta.embeddings.LayerNorm"),
                epsilon=self.epsilon,
            )
        final = config["num_hidden_layers"] - 1
        for layer in range(first, last):
            state = self._layer(state, f"deberta.encoder.layer.{layer}", first_token_only=layer == final)
        if last > final:
            self.products = Products(self.op)  # for one token, int8 would save nothing
            pooled = self.op("Gelu", self._dense(state, "pooler.dense"))
            state = self.op("Squeeze", self._dense(pooled, "classifier"), [1])
        self.op("Identity", state, name="output")

    def _weight_and_bias(self, name: str) -> tuple[Array, Array]:
        return self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")

    def _dense(self, state: str, name: str, scale: float = 1) -> str:
        weight, bias = self._weight_and_bias(name)
        return self.op("Add", self.products.plain(state, weight.T * np.float32(scale)), bias * np.float32(scale))

    def _split_heads(self, state: str) -> str:
        return self.op("Transpose", self.op("Reshape", state, [0, 0, self.heads, self.head_width]), perm=[0, 2, 1, 3])

    def _by_distance(self, content: str, projection: str, buckets: Array, scale: float = 1) -> str:
        """Scores each token against every distance: (batch, heads, rows, 2 * tokens), with distance 0 in the middle."""
        weight, bias = self._weight_and_bias(projection)
        table = ((self.positions @ weight.T + bias) * np.float32(scale))[buckets]
        table = table.reshape(-1, self.heads, self.head_width).transpose(1, 2, 0)
        return self.op("MatMul", content, self.op("Slice", table, *self.reach, [2]))

    def _skew(self, scores: str) -> str:
        """Converts [row, distance] to [row, column]. Reshaping to rows one shorter shifts each row by its index."""
        flat = self.op("Slice", self.op("Reshape", scores, [0, 0, -1]), self.tokens, [_TO_END], [2])
        rows = self.op("Reshape", flat, self.op("Concat", [0, 0], self.tokens, [-1], axis=0))
        return self.op("Slice", rows, [0], self.tokens, [3])

    def _layer(self, state: str, name: str, first_token_only: bool) -> str:
        op = self.op
        attention = f"{name}.attention.self"
        scale = 1 / math.sqrt(3 * self.head_width)
        keys = self._split_heads(self._dense(state, f"{attention}.key_proj"))
        values = self._split_heads(self._dense(state, f"{attention}.value_proj"))
        if first_token_only:
            state = op("Slice", state, [0], [1], [1])
        queries = self._split_heads(self._dense(state, f"{attention}.query_proj", scale))

        to_position = self._by_distance(queries, f"{attention}.key_proj", self.buckets[:0:-1])
        from_position = self._by_distance(keys, f"{attention}.query_proj", self.buckets[:-1], scale)
        from_position = op("Transpose", self._skew(from_position), perm=[0, 1, 3, 2])
        if first_token_only:
            to_position = op("Slice", to_position, self.tokens, [_TO_END], [3])
            from_position = op("Slice", from_position, [0], [1], [2])
        else:
            to_position = self._skew(to_position)
        scores = op("MatMul", queries, op("Transpose", keys, perm=[0, 1, 3, 2]))
        weights = op("Softmax", op("Add", op("Add", op("Add", scores, to_position), from_position), "mask"))
        mixed = op("Reshape", op("Transpose", op("MatMul", weights, values), perm=[0, 2, 1, 3]), [0, 0, -1])

        state = self._residual(self.products.plain, mixed, state, f"{name}.attention.output")
        weight, bias = self._weight_and_bias(f"{name}.intermediate.dense")
        wide = self.products.widening(state, weight.T, self.tensor(f"{name}.attention.output.LayerNorm.weight"))
        return self._residual(self.products.narrowing, op("BiasGelu", wide, bias), state, f"{name}.output")

    def _residual(self, product: Callable[[str, Array], str], update: str, state: str, name: str) -> str:
        weight, bias = self._weight_and_bias(f"{name}.dense")
        update = product(update, weight.T)
        norm = self._weight_and_bias(f"{name}.LayerNorm")
        return self.op("SkipLayerNormalization", update, state, *norm, bias, epsilon=self.epsilon)


def position_embeddings(config: Mapping[str, Any], tensor: Callable[[str], Array]) -> Array:
    raw = tensor("deberta.encoder.rel_embeddings.weight")
    normal = (raw - raw.mean(-1, keepdims=True)) / np.sqrt(raw.var(-1, keepdims=True) + config["layer_norm_eps"])
    return np.asarray(normal * tensor("deberta.encoder.LayerNorm.weight") + tensor("deberta.encoder.LayerNorm.bias"))


def buckets(config: Mapping[str, Any]) -> Array:
    """The position embedding for each distance from -WINDOW to WINDOW: exact nearby, logarithmic further out."""
    count = config["position_buckets"]
    furthest = config.get("max_relative_positions", -1)
    furthest = furthest if furthest > 0 else config["max_position_embeddings"]
    middle = count // 2
    distance = np.arange(-WINDOW, WINDOW + 1)
    far = np.maximum(np.abs(distance), middle)
    coarse = np.ceil(np.log(far / middle) / math.log((furthest - 1) / middle) * (middle - 1)) + middle
    bucket = np.where(np.abs(distance) <= middle, distance, coarse * np.sign(distance))
    return np.asarray(np.clip(bucket + count, 0, 2 * count - 1), np.int64)
