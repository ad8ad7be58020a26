import json
import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from doubtline.connectors.model import models
from doubtline.connectors.model.loading import default_folder, load_model
from doubtline.connectors.settings import Detection
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detect.risk import shipped_weights
from doubtline.streams.detector import Detector
from doubtline.streams.ports.verifier import EARLY_LAYER
from helpers.talk import FIXTURES, bot, last, rows, user

RECORDED = rows(FIXTURES / "logits.jsonl")
PAIRS = [tuple(each["pair"]) for each in RECORDED]


def assert_close_to_transformers(model, logits, states):
    np.testing.assert_allclose(model.logits(PAIRS), [each["logits"] for each in RECORDED], atol=logits)
    for reading, recorded in zip(model.read(PAIRS), RECORDED, strict=True):
        for layer, expected in recorded["hidden"].items():
            np.testing.assert_allclose(reading.hidden[int(layer)][:4], expected, atol=states)


def test_int8_stays_close_to_transformers(model):
    assert model.identity.endswith("/int8")
    assert_close_to_transformers(model, logits=0.2, states=0.05)


def test_exact_matches_transformers_and_has_the_same_probes_but_its_own_digest(model):
    exact = Detection(exact=True).detector()
    assert_close_to_transformers(exact.verifier, logits=2e-4, states=2e-4)
    assert exact.usable_weights.probes
    assert exact.digest != Detector(model).digest


def test_a_result_depends_on_neither_batch_nor_cache(model):
    pairs = [(f"The box weighs {n} kg.", f"The box weighs {n + n % 2} kg.") for n in range(2, 9)] + PAIRS[:3]
    model.forget()
    together = model.logits(pairs)
    model.forget()
    model.skim(pairs[::2])
    assert np.array_equal(together, [model.logits([pair])[0] for pair in pairs])


def test_skimming_reveals_only_the_early_layer_even_when_more_is_cached(model):
    model.read(PAIRS[:1])
    [reading] = model.skim(PAIRS[:1])
    assert reading.labels is None
    assert list(reading.hidden) == [EARLY_LAYER]


def test_batches_hold_one_length_and_repeats_are_not_run(model, monkeypatch):
    shapes = []
    advance = models.Deberta.advance
    monkeypatch.setattr(models.Deberta, "advance", lambda *each: shapes.append(each[2].shape) or advance(*each))
    model.forget()
    pairs = [("It is red.", "It is blue."), PAIRS[2], ("It is hot.", "It is cold."), ("It is red.", "It is blue.")]
    model.skim(pairs)
    model.skim(pairs)
    assert [shape[0] for shape in shapes] == [2, 1]


def test_a_pair_past_the_window_says_so(model):
    assert [each.truncated for each in model.skim([("word " * 600, "A word."), PAIRS[0]])] == [True, False]


def test_the_shipped_probes_belong_to_the_default_model(model):
    assert Detector(model).usable_weights.probes == shipped_weights().probes != {}


def test_cuda_runs_in_full_precision(monkeypatch):
    monkeypatch.setattr(models, "has_gpu", lambda: True)
    assert models.providers() == [("CUDAExecutionProvider", {"use_tf32": 0}), "CPUExecutionProvider"]


def test_cuda_that_does_not_start_is_reported_apart_from_the_results(monkeypatch, capsys):
    real = models.onnxruntime.InferenceSession

    def falling_back(model, options, providers):
        print("EP Error")
        return real(model, options, providers[1:])

    monkeypatch.setattr(models.onnxruntime, "get_available_providers", lambda: ["CUDAExecutionProvider"])
    monkeypatch.setattr(models.onnxruntime, "InferenceSession", falling_back)
    assert not models.has_gpu.__wrapped__()
    printed = capsys.readouterr()
    assert not printed.out
    assert "runs on the CPU" in printed.err


@pytest.fixture
def own_model(tmp_path):
    """An ONNX classifier whose first logit, contradiction, grows with the number of tokens."""
    nodes = [
        helper.make_node("Cast", ["attention_mask"], ["ones"], to=TensorProto.FLOAT),
        helper.make_node("ReduceSum", ["ones", "axis"], ["count"]),
        helper.make_node("MatMul", ["count", "slope"], ["logits"]),
    ]
    inputs = [helper.make_tensor_value_info(name, TensorProto.INT64, None) for name in ("input_ids", "attention_mask")]
    constants = [
        numpy_helper.from_array(np.array([1]), "axis"),
        numpy_helper.from_array(np.float32([[1, 0, 0]]), "slope"),
    ]
    graph = helper.make_graph(nodes, "own", inputs, [helper.make_tensor_value_info("logits", 1, None)], constants)
    onnx.save(
        helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=9), tmp_path / "model.onnx"
    )
    (tmp_path / "tokenizer.json").symlink_to(default_folder() / "tokenizer.json")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "CONTRADICTION", 1: "NEUTRAL", 2: "ENTAILMENT"}}))
    return tmp_path


def test_a_users_model_is_read_by_its_own_labels_and_without_probes(own_model):
    detector = Detector(load_model(own_model))
    assert detector.verifier.read(PAIRS[:1])[0].labels.contradiction > 0.99
    assert not detector.usable_weights.probes
    turns = user("Is the pool heated?"), bot("The pool is heated.", context=["The pool is heated."])
    assert last(detector, *turns).risk > last(Detector(), *turns).risk


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("config.json", '{"id2label": {"0": "LABEL_0", "1": "LABEL_1"}}', "must name entailment"),
        ("model.onnx", "not a model", "cannot load"),
        ("model.onnx", None, "neither model.onnx"),
        ("tokenizer.json", None, "no tokenizer.json"),
    ],
)
def test_a_bad_model_folder_is_explained(own_model, name, content, cause):
    (own_model / name).unlink()
    if content:
        (own_model / name).write_text(content)
    with pytest.raises(DoubtlineError, match=cause):
        load_model(own_model)


def test_a_failed_download_names_fast(doubtline, log, tmp_path):
    offline = os.environ | {"HF_HUB_CACHE": str(tmp_path / "empty"), "HF_HUB_OFFLINE": "1"}
    result = doubtline("replay", log({"messages": [bot("Hello.")]}), env=offline)
    assert result.returncode == 2
    assert "--fast" in result.stderr
    assert "Traceback" not in result.stderr
