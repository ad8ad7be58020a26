"""Records what torch computes in floats, for the runtime's tests. Run it in the environment that `make bench` makes.

The base model's logits come from `transformers`, and each verifier's from the network that trained it.
"""

import json
from pathlib import Path

import numpy as np
import torch

from doubtline.connectors.model import models
from doubtline.connectors.model.loading import find_model, find_multilingual
from doubtline.ops.training.network import TrainableNetwork

LONG = " ".join(f"Shelf {number} holds {number * 7} jars." for number in range(1, 62))
PAIRS = [
    ("The shop opens at nine.", "The shop is closed all day."),
    ("Dogs are welcome in the garden rooms.", "Some rooms allow pets."),
    ("A.", "The ferry leaves from pier 4 at noon, and takes about forty minutes to cross."),
    ("Café Zoë charges €4.50 🙂 for a flat white.", "A flat white costs €5 at Café Zoë."),
    (LONG, "Shelf 2 holds 14 jars."),  # far enough to reach the logarithmic position buckets
]


def plain():
    from transformers import AutoModelForSequenceClassification, AutoTokenizer

    folder = find_model(None).base
    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForSequenceClassification.from_pretrained(folder, dtype=torch.float32).eval()
    return [model(**tokenizer(*pair, return_tensors="pt")).logits[0].tolist() for pair in PAIRS]


def trained(files):
    config = json.loads((files.base / "config.json").read_text())
    base = models.Deberta(files.base / "model.safetensors", config, None, exact=True)
    network, tokenizer = (
        TrainableNetwork(base, files.adapter, torch.device("cpu")),
        models.open_tokenizer(files.base, 512),
    )
    for pair in PAIRS:
        encoding = tokenizer.encode(*pair)
        own = models.hypothesis_mask(encoding)
        yield network(np.array([encoding.ids]), np.ones((1, len(own)), bool), own[None]).final[0].tolist()


if __name__ == "__main__":
    columns = {"plain": plain(), "english": trained(find_model(None)), "multilingual": trained(find_multilingual(None))}
    with (Path(__file__).parent / "fixtures" / "logits.jsonl").open("w") as file:
        for pair, *logits in zip(PAIRS, *columns.values(), strict=True):
            print(json.dumps({"pair": pair, **dict(zip(columns, logits, strict=True))}), file=file)
