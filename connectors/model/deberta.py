"""Writes a DeBERTa-v2/v3 classifier as an ONNX graph, straight from its weights.

It computes what `transformers` does, with less work: the position projections are constants, each relative-position
lookup is a reshape, and the last layer runs for the first token alone. A graph takes one pair, so it needs no padding.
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
        domain = _RUNTIME_DOMAIN if kind in ("BiasGelu", "MatMulIntegerToFloat") else ""
        self.nodes.append(helper.make_node(kind, names, [name], domain=domain, **attributes))
        return name

    def split(self, tensor: str, count: int) -> list[str]:
        """Equal parts, along the first axis."""
        names = [f"n{len(self.nodes)}.{part}" for part in range(count)]
        self.nodes.append(helper.make_node("Split", [tensor], names, num_outputs=count))
        return names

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

    def serialize(self) -> bytes:
        """The graph must read a tensor named `input`, and write one named `output`."""
        given, returned = (helper.make_tensor_value_info(name, TensorProto.FLOAT, None) for name in ("input", "output"))
        graph = helper.make_graph(self.nodes, "deberta", [given], [returned], self.initializers)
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
    """Builds some of the layers, so that a caller can stop between two graphs.

    `input` is (tokens, width): word embeddings or the previous graph's `output`. After the final layer, `output` is the
    logits. Attention runs for `heads_at_once` heads at a time.
    """

    def __init__(
        self, config: Mapping[str, Any], tensor: Callable[[str], Array], layers: range, exact: bool, heads_at_once: int
    ) -> None:
        self.graph = Graph()
        self.products = (Products if exact else Int8Products)(self.graph.op)
        self.op = self.graph.op
        self.tensor = tensor
        self.heads: int = config["num_attention_heads"]
        self.head_groups = self.heads // math.gcd(self.heads, heads_at_once)
        self.head_width: int = config["hidden_size"] // self.heads
        self.epsilon: float = config["layer_norm_eps"]
        self.positions = position_embeddings(config, tensor)
        self.buckets = buckets(config)
        self.tokens = self.op("Shape", "input", end=1)
        # The range of rows in `buckets` for the distances that occur in a text of this length.
        self.reach = self.op("Sub", [WINDOW], self.tokens), self.op("Add", [WINDOW], self.tokens)
        self.rows_shape = self.op("Concat", [0], self.tokens, [-1], axis=0)

        state = "input" if layers.start else self._normalized("input", "deberta.embeddings")
        final = config["num_hidden_layers"] - 1
        for layer in layers:
            state = self._layer(state, f"deberta.encoder.layer.{layer}", first_token_only=layer == final)
        if final in layers:
            self.products = Products(self.op)  # for one token, int8 would save nothing
            pooled = self.op("Gelu", self._dense(state, "pooler.dense"))
            state = self.op("Squeeze", self._dense(pooled, "classifier"), [0])
        self.op("Identity", state, name="output")

    def _weight_and_bias(self, name: str) -> tuple[Array, Array]:
        return self.tensor(f"{name}.weight"), self.tensor(f"{name}.bias")

    def _dense(self, state: str, name: str, scale: float = 1) -> str:
        weight, bias = self._weight_and_bias(name)
        return self.op("Add", self.products.plain(state, weight.T * np.float32(scale)), bias * np.float32(scale))

    def _normalized(self, state: str, name: str) -> str:
        return self.op("LayerNormalization", state, *self._weight_and_bias(f"{name}.LayerNorm"), epsilon=self.epsilon)

    def _layer(self, state: str, name: str, first_token_only: bool) -> str:
        rows = self.op("Slice", state, [0], [1], [0]) if first_token_only else state
        mixed = self._attention(rows, state, f"{name}.attention.self")
        rows = self._residual(self.products.plain, mixed, rows, f"{name}.attention.output")
        weight, bias = self._weight_and_bias(f"{name}.intermediate.dense")
        wide = self.products.widening(rows, weight.T, self.tensor(f"{name}.attention.output.LayerNorm.weight"))
        return self._residual(self.products.narrowing, self.op("BiasGelu", wide, bias), rows, f"{name}.output")

    def _residual(self, product: Callable[[str, Array], str], update: str, state: str, name: str) -> str:
        weight, bias = self._weight_and_bias(f"{name}.dense")
        return self._normalized(self.op("Add", self.op("Add", product(update, weight.T), bias), state), name)

    def _attention(self, rows: str, state: str, name: str) -> str:
        """What `rows`, which is `state` or its first token, reads from `state`."""
        op, scale = self.op, 1 / math.sqrt(3 * self.head_width)
        groups = zip(
            self._by_head(self._dense(rows, f"{name}.query_proj", scale)),
            self._by_head(self._dense(state, f"{name}.key_proj")),
            self._by_head(self._dense(state, f"{name}.value_proj")),
            self._position_tables(f"{name}.query_proj", self.buckets[:-1], scale),
            self._position_tables(f"{name}.key_proj", self.buckets[:0:-1]),
            strict=True,
        )
        mixed = []
        for queries, keys, values, position_queries, position_keys in groups:
            if rows == state:
                to_position = self._by_distance(queries, position_keys)
                from_position = op("Transpose", self._by_distance(keys, position_queries), perm=[0, 2, 1])
            else:
                to_position = op("MatMul", queries, op("Slice", position_keys, [WINDOW], self.reach[1], [2]))
                backwards = op("Slice", position_queries, [WINDOW], self.reach[0], [2], [-1])
                from_position = op("ReduceSum", op("Mul", op("Transpose", keys, perm=[0, 2, 1]), backwards), [1])
            scores = op("MatMul", queries, op("Transpose", keys, perm=[0, 2, 1]))
            mixed.append(op("MatMul", op("Softmax", op("Add", op("Add", scores, to_position), from_position)), values))
        return op("Reshape", op("Transpose", op("Concat", *mixed, axis=0), perm=[1, 0, 2]), [0, -1])

    def _by_head(self, state: str) -> list[str]:
        """For each group of heads: (heads, tokens, head width)."""
        heads = self.op("Reshape", state, [0, self.heads, self.head_width])
        return self.graph.split(self.op("Transpose", heads, perm=[1, 0, 2]), self.head_groups)

    def _position_tables(self, projection: str, buckets: Array, scale: float = 1) -> list[Array]:
        """For each group of heads: (heads, head width, 2 * WINDOW), with distance 0 in the middle."""
        weight, bias = self._weight_and_bias(projection)
        table = ((self.positions @ weight.T + bias) * np.float32(scale))[buckets]
        return np.split(table.reshape(-1, self.heads, self.head_width).transpose(1, 2, 0), self.head_groups)

    def _by_distance(self, content: str, table: Array) -> str:
        """Scores each token against its distance to every token: (heads, tokens, tokens)."""
        scores = self.op("MatMul", content, self.op("Slice", table, *self.reach, [2]))
        # Reshaping to rows that are one shorter shifts each row by its index, which turns distances into columns.
        flat = self.op("Slice", self.op("Reshape", scores, [0, -1]), self.tokens, [_TO_END], [1])
        return self.op("Slice", self.op("Reshape", flat, self.rows_shape), [0], self.tokens, [2])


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
