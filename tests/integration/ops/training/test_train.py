"""These train a tiny DeBERTa with random weights, which takes seconds where the real one takes minutes."""

import json
import random

import numpy as np
import pytest
import torch
from safetensors.numpy import save_file
from tokenizers import Tokenizer, pre_tokenizers, processors
from tokenizers.models import WordLevel
from typer.testing import CliRunner

from doubtline.connectors.model import models
from doubtline.connectors.model.adapter import Adapter
from doubtline.connectors.model.loading import find_model, load_model
from doubtline.connectors.model.runtime import Runtime
from doubtline.connectors.settings import Detection
from doubtline.ops.cli import app
from doubtline.ops.evaluation.labels import is_held_out
from doubtline.ops.training import loop
from doubtline.ops.training.examples import FitExamples
from doubtline.ops.training.network import TrainableNetwork
from doubtline.ops.training.pairs import CONTRADICTED, SUPPORTED, TrainingPair
from helpers.talk import bot, last, user

THINGS = ["pool", "sauna", "garden", "lobby", "terrace", "library", "garage", "kitchen", "cellar", "attic"]
RIGHT, WRONG = ["warm", "cosy", "mild"], ["cold", "icy", "chilly"]
WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "The", "is", "heated", ".", *THINGS, *RIGHT, *WRONG]
WIDTH, LAYERS = 64, 4
PAIRS = [
    TrainingPair(
        f"The {thing} is heated.", f"The {thing} is {word}.", SUPPORTED if word in RIGHT else CONTRADICTED, None
    )
    for thing in THINGS
    for word in RIGHT + WRONG
]


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    folder, chance = tmp_path_factory.mktemp("tiny"), np.random.default_rng(0)
    config = json.loads((find_model(None).base / "config.json").read_text())
    sizes = {"hidden_size": WIDTH, "num_attention_heads": 2, "num_hidden_layers": LAYERS}
    (folder / "config.json").write_text(json.dumps(config | sizes))
    dense = {"pooler.dense": (WIDTH, WIDTH), "classifier": (3, WIDTH)}
    norms = ["deberta.embeddings.LayerNorm", "deberta.encoder.LayerNorm"]
    for layer in (f"deberta.encoder.layer.{number}" for number in range(LAYERS)):
        square = (
            "attention.self.query_proj",
            "attention.self.key_proj",
            "attention.self.value_proj",
            "attention.output.dense",
        )
        dense |= {f"{layer}.{name}": (WIDTH, WIDTH) for name in square}
        dense |= {f"{layer}.intermediate.dense": (2 * WIDTH, WIDTH), f"{layer}.output.dense": (WIDTH, 2 * WIDTH)}
        norms += [f"{layer}.attention.output.LayerNorm", f"{layer}.output.LayerNorm"]
    tensors = {f"{name}.weight": chance.normal(0, 0.08, shape) for name, shape in dense.items()}
    tensors |= {f"{name}.bias": chance.normal(0, 0.02, shape[0]) for name, shape in dense.items()}
    tensors |= {
        f"{name}.{part}": np.full(WIDTH, value) for name in norms for part, value in (("weight", 1), ("bias", 0))
    }
    tensors["deberta.embeddings.word_embeddings.weight"] = chance.normal(size=(len(WORDS), WIDTH))
    tensors["deberta.encoder.rel_embeddings.weight"] = chance.normal(size=(512, WIDTH))
    save_file({name: each.astype(np.float32) for name, each in tensors.items()}, folder / "model.safetensors")
    tokenizer = Tokenizer(WordLevel({word: place for place, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(folder / "tokenizer.json"))
    return folder


def base_of(folder):
    return models.Deberta(folder / "model.safetensors", json.loads((folder / "config.json").read_text()), None, True, 1)


def network_of(base):
    """With every trained weight away from zero, so that each one shows in the results."""
    torch.manual_seed(0)
    network = TrainableNetwork(base, None, torch.device("cpu"))
    for tensor in network.trained.values():
        tensor.data += 0.05 * torch.randn_like(tensor)
    return network


def run(network, folder, pair):
    encoding = models.open_tokenizer(folder, 512).encode(*pair)
    own = models.hypothesis_mask(encoding)
    return network(np.array([encoding.ids]), np.ones((1, len(own)), bool), own[None]), own


def test_the_merged_adapter_in_onnx_gives_what_torch_trained(tiny):
    network, pair = network_of(base_of(tiny)), ("The pool is heated. " * 40, "The sauna is icy.")
    logits, own = run(network, tiny, pair)
    runtime = Runtime(tiny, network.adapter())
    [early], [final] = runtime.skim([pair]), runtime.read([pair])
    assert early.labels == pytest.approx(logits.early.softmax(-1)[0].tolist(), abs=1e-4)
    assert final.labels == pytest.approx(logits.final.softmax(-1)[0].tolist(), abs=1e-4)
    assert [each.probability for each in final.marks] == pytest.approx(
        logits.marks.sigmoid()[0, own].tolist(), abs=1e-4
    )


def test_padding_changes_nothing(tiny):
    network, tokenizer = network_of(base_of(tiny)), models.open_tokenizer(tiny, 512)
    alone, own = run(network, tiny, PAIRS[0][:2])
    ids, padding = tokenizer.encode(*PAIRS[0][:2]).ids, ((0, 0), (0, 9))
    longer = tokenizer.encode(PAIRS[0][0], f"{PAIRS[0][1]} {'pool ' * 9}")
    batch = (
        np.concatenate([np.pad([short], padding), [long]])
        for short, long in (
            (ids, longer.ids),
            ([True] * len(ids), [True] * len(longer)),
            (own, models.hypothesis_mask(longer)),
        )
    )
    assert network(*batch).final[0].tolist() == pytest.approx(alone.final[0].tolist(), abs=1e-4)


def test_gradients_match_finite_differences_and_int8_follows_them(tiny):
    base, pair = base_of(tiny), PAIRS[0][:2]
    network = network_of(base)
    weight = network.trained["deberta.encoder.layer.2.attention.self.query_proj.up"]

    def output(network):
        return run(network, tiny, pair)[0].final[0, 0]

    [gradient] = torch.autograd.grad(output(network), [weight])
    step, before = 0.003 * gradient / gradient.norm(), output(network).item()
    weight.data += step
    assert output(network).item() - before == pytest.approx((gradient * step).sum().item(), rel=0.05)
    base.is_exact = False
    rounded = network_of(base)
    [other] = torch.autograd.grad(
        output(rounded), [rounded.trained["deberta.encoder.layer.2.attention.self.query_proj.up"]]
    )
    assert 0.98 < torch.cosine_similarity(gradient.flatten(), other.flatten(), 0) < 1


def test_training_that_was_stopped_goes_on_to_the_same_adapter(tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_SAVE_SECONDS", 0)
    shares = []

    def trained(name, stop_at=1.0):
        def report(done, loss):
            shares.append(done)
            if done >= stop_at:
                raise KeyboardInterrupt

        return loop.train(base_of(tiny), models.open_tokenizer(tiny, 512), None, PAIRS, tmp_path / name, None, report)

    whole = trained("whole")
    with pytest.raises(KeyboardInterrupt):
        trained("stopped", 0.5)
    shares.clear()
    assert trained("stopped").identity == whole.identity
    assert shares[0] == 0.5


def labelled_rows(count):
    chance = random.Random(0)
    for number in range(count):
        thing, word = chance.choice(THINGS), chance.choice(RIGHT + WRONG)
        text, context = f"The {thing} is {word}.", [f"The {thing} is heated. Room{number} is free."]
        wrong = {"expect": "flag", "spans": [[text.index(word), len(text) - 1]], "fault": "contradicted"}
        labels = {"expect": "allow"} if word in RIGHT else wrong
        yield {
            "id": f"r{number}",
            "group": f"g{number}",
            "messages": [user("Well?"), bot(text, context=context)],
            **labels,
        }


def test_labels_in_and_a_model_out_that_has_learnt_them(tiny, log, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_RATE", 5e-3)  # random weights have far more to learn
    rows, seen, train = list(labelled_rows(620)), [], loop.train
    monkeypatch.setattr(loop, "train", lambda *given: seen.extend(given[3]) or train(*given))
    out = tmp_path / "mine"
    result = CliRunner().invoke(app, ["train", str(log(*rows)), "--model", str(tiny), "--out", str(out)])
    assert result.exit_code == 0, result.output
    before, after = (
        float(line.split()[3]) for line in result.stdout.splitlines() if line.lstrip().startswith("log.jsonl")
    )
    assert before < 0.8 < 0.95 < after
    held_out = [f"Room{number} " for number in range(len(rows)) if is_held_out(f"g{number}")]
    assert not any(room in pair.premise for pair in seen for room in held_out)
    assert sum("Room" in pair.premise for pair in seen) > 300

    detector = Detection(model=out).detector()
    assert last(detector, user("Well?"), bot("The pool is warm.", context=["The pool is heated."])).decision == "ALLOW"
    [finding] = last(detector, user("Well?"), bot("The pool is icy.", context=["The pool is heated."])).findings
    assert (finding.type, finding.reason) == ("contradiction", "The evidence contradicts “icy”.")
    assert not (out / "checkpoints").exists()


def test_train_only_rows_are_all_learned_and_fit_no_weight(tiny, log, tmp_path, monkeypatch):
    rows, learned, fitted = list(labelled_rows(120)), [], []
    monkeypatch.setattr(loop, "train", lambda *given: learned.extend(given[3]))
    monkeypatch.setattr(FitExamples, "add", lambda _, conversation, *__: fitted.append(conversation.row["id"]))
    more = log(*rows[20:]).rename(tmp_path / "more.jsonl")
    arguments = ["train", str(log(*rows[:20])), "--train-only", str(more), "--model", str(tiny)]
    result = CliRunner().invoke(app, [*arguments, "--out", str(tmp_path / "mine")])
    assert result.exit_code == 0, result.output
    assert all(any(f"Room{number} " in pair.premise for pair in learned) for number in range(20, 120))
    assert set() < set(fitted) < {row["id"] for row in rows[:20]}


def test_too_few_labels_are_refused_with_their_count(tiny, log, tmp_path):
    arguments = ["train", str(log(*labelled_rows(20))), "--model", str(tiny), "--out", str(tmp_path / "mine")]
    assert "too few labels" in str(CliRunner().invoke(app, arguments).exception)
    assert not (tmp_path / "mine").exists()


def test_an_adapter_for_another_base_is_refused(tiny, tmp_path):
    (tmp_path / "adapter.safetensors").write_bytes(Adapter("another", {"scale": np.ones(1)}).to_bytes())
    with pytest.raises(Exception, match="trained on another base model"):
        load_model(tmp_path)
