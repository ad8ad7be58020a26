"""Records what `transformers` computes, for the runtime's test. Run it in the environment that `make bench` makes."""

import json
from pathlib import Path

import torch
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from doubtline.connectors.model.loading import default_folder
from doubtline.streams.ports.verifier import EARLY_LAYER, LATE_LAYER

LONG = " ".join(f"Shelf {number} holds {number * 7} jars." for number in range(1, 62))
PAIRS = [
    ("The shop opens at nine.", "The shop is closed all day."),
    ("Dogs are welcome in the garden rooms.", "Some rooms allow pets."),
    ("A.", "The ferry leaves from pier 4 at noon, and takes about forty minutes to cross."),
    ("Café Zoë charges €4.50 🙂 for a flat white.", "A flat white costs €5 at Café Zoë."),
    (LONG, "Shelf 2 holds 14 jars."),  # far enough to reach the logarithmic position buckets
]

if __name__ == "__main__":
    tokenizer = AutoTokenizer.from_pretrained(default_folder())
    model = AutoModelForSequenceClassification.from_pretrained(default_folder(), dtype=torch.float32).eval()
    with (Path(__file__).parent / "fixtures" / "logits.jsonl").open("w") as file, torch.inference_mode():
        for pair in PAIRS:
            inputs = tokenizer(*pair, return_tensors="pt")
            output = model(**inputs, output_hidden_states=True)
            own = [index for index, sequence in enumerate(inputs.sequence_ids()) if sequence == 1]
            hidden = {n: output.hidden_states[n][0, own].mean(0)[:4].tolist() for n in (EARLY_LAYER, LATE_LAYER)}
            print(json.dumps({"pair": pair, "logits": output.logits[0].tolist(), "hidden": hidden}), file=file)
