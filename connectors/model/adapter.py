"""An adapter: the few trained weights that turn an NLI model into the verifier."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save

from doubtline.connectors.model.deberta import Array
from doubtline.schemas.errors import DoubtlineError

FORMAT = 1


@dataclass(frozen=True)
class Adapter:
    """`NAME.down` and `NAME.up` are the LoRA factors of the base model's `NAME.weight`.

    The heads `early`, `claim` and `marks` are linear. `scale` multiplies the base model's own logits.
    """

    base: str  # the identity of the model that it was trained on
    tensors: Mapping[str, Array]

    @cached_property
    def identity(self) -> str:
        return hashlib.sha256(b"".join(self.tensors[name].tobytes() for name in sorted(self.tensors))).hexdigest()[:16]

    def merged(self, name: str, weight: Array) -> Array:
        module = name.removesuffix(".weight")
        if f"{module}.up" not in self.tensors:
            return weight
        return np.asarray(weight + self.tensors[f"{module}.up"] @ self.tensors[f"{module}.down"])

    def head(self, name: str, states: Array) -> Array:
        return np.asarray(states @ self.tensors[f"{name}.weight"].T + self.tensors[f"{name}.bias"])

    def to_bytes(self) -> bytes:
        half_precision = {name: np.ascontiguousarray(tensor, np.float16) for name, tensor in self.tensors.items()}
        return save(half_precision, {"format": str(FORMAT), "base": self.base})


def read_adapter(path: Path) -> Adapter:
    try:
        with safe_open(path, "np") as file:  # type: ignore[no-untyped-call,unused-ignore]
            metadata, names = file.metadata() or {}, file.keys()
            if "base" not in metadata or "scale" not in names:
                raise ValueError("`doubtline train` did not write it")
            if int(metadata["format"]) > FORMAT:
                raise ValueError(f"format {metadata['format']} is from a later release")
            return Adapter(metadata["base"], {name: file.get_tensor(name).astype(np.float32) for name in names})
    except Exception as error:  # safetensors has errors of its own
        raise DoubtlineError(f"cannot read the adapter {path}: {error}") from error
