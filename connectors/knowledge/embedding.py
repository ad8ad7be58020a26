"""Turns a text into a vector with a small sentence model."""

from pathlib import Path

import numpy as np
import onnxruntime
from numpy.typing import NDArray
from tokenizers import Tokenizer

from doubtline.connectors.model import models
from doubtline.connectors.model.loading import EMBEDDINGS, download
from doubtline.schemas.errors import DoubtlineError

_WINDOW = 256  # tokens, the length that the model was trained on


class MiniLm:
    def __init__(self, folder: Path | None = None) -> None:
        advice = "Run with --fast to search by words alone, or set DOUBTLINE_EMBEDDINGS to a copy on this machine."
        folder = folder or download(EMBEDDINGS, advice)
        try:
            file = folder / "onnx" / "model.onnx"
            self.identity = models.identity(file)
            self._session = onnxruntime.InferenceSession(str(file), models.options(), ["CPUExecutionProvider"])
            self._tokenizer = Tokenizer.from_str((folder / "tokenizer.json").read_text(encoding="utf-8"))
        except Exception as error:  # ONNX Runtime and tokenizers share no base class
            raise DoubtlineError(f"cannot load the embedding model in {folder}: {error}\n{advice}") from error
        self._tokenizer.encode_special_tokens = True
        self._tokenizer.no_padding()
        self._tokenizer.enable_truncation(_WINDOW)

    def embed(self, text: str) -> NDArray[np.int8]:
        """Embeds the text as integers. Their dot products are exact, so no ranking depends on its batch."""
        ids = np.array([self._tokenizer.encode(text).ids])
        inputs = {"input_ids": ids, "attention_mask": np.ones_like(ids), "token_type_ids": np.zeros_like(ids)}
        mean = self._session.run(None, inputs)[0][0].mean(axis=0)
        vector: NDArray[np.int8] = np.round(mean * 127 / np.abs(mean).max()).astype(np.int8)
        return vector
