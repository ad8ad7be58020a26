import json
import os

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from doubtline.connectors.model import loading, models
from doubtline.connectors.model.adapter import read_adapter
from doubtline.connectors.model.loading import find_model, load_model
from doubtline.connectors.model.runtime import Runtime
from doubtline.schemas.errors import DoubtlineError
from doubtline.streams.detector import Detector
from helpers.talk import FIXTURES, ROOT, bot, last, rows, types, unchecked, user

RECORDED = rows(FIXTURES / "logits.jsonl")
PAIRS = [tuple(each["pair"]) for each in RECORDED]


def assert_close_to_torch(runtime, column, tolerance):
    logits = np.array([each[column] for each in RECORDED])
    found = np.log([each.labels for each in runtime.read(PAIRS)])
    centred = [each - each.mean(axis=1, keepdims=True) for each in (found, logits)]
    np.testing.assert_allclose(*centred, atol=tolerance)


def test_int8_stays_close_to_torch(model):
    assert model.identity.endswith("/int8")
    assert_close_to_torch(model, "english", 0.2)
    assert_close_to_torch(model.multilingual(), "multilingual", 0.3)


def test_the_base_model_in_floats_matches_transformers_and_has_its_own_digest(model):
    exact = Runtime(find_model(None).base, exact=True)
    assert_close_to_torch(exact, "plain", 2e-4)
    assert Detector(exact).digest != Detector(model).digest


def test_a_result_depends_on_neither_the_other_pairs_nor_the_cache(model):
    pairs = [(f"The box weighs {n} kg.", f"The box weighs {n + n % 2} kg.") for n in range(2, 9)] + PAIRS[:3]
    model.forget()
    together = model.read(pairs)
    skimmed_late = model.skim(pairs[::2])
    model.forget()
    assert model.skim(pairs[::2]) == skimmed_late
    assert together == [model.read([pair])[0] for pair in pairs]
    assert {(each.tier, each.marks) for each in skimmed_late} == {("early", ())}


def test_no_layer_runs_twice_for_a_pair(model, monkeypatch):
    runs = []
    counted = [lambda state, stage=stage: runs.append(stage) or stage(state) for stage in model._stages]
    first, second, last = model._stages
    monkeypatch.setattr(model, "_stages", counted)
    model.forget()
    pairs = [("It is red.", "It is blue."), PAIRS[2], ("It is red.", "It is blue.")]
    model.skim(pairs)
    model.skim(pairs)
    model.read(pairs[:1])
    assert runs == [first, first, second, last]


def test_a_pair_past_the_window_says_so(model):
    assert [each.truncated for each in model.skim([("word " * 600, "A word."), PAIRS[0]])] == [True, False]


def test_the_shipped_adapters_are_small_and_belong_to_the_default_models(model):
    assert model.is_trained
    assert model.multilingual().is_trained
    assert sum(each.stat().st_size for each in (ROOT / "connectors/model/adapters").iterdir()) < 15 * 2**20


def test_an_adapter_of_format_1_opens_and_a_later_one_is_refused(tmp_path):
    adapter = read_adapter(FIXTURES / "adapter-1.safetensors")
    assert adapter.merged("layer.weight", np.eye(2)).tolist() == [[4, 4], [6, 9]]
    assert adapter.head("marks", np.array([1, 2])).tolist() == [-0.5]
    later = (FIXTURES / "adapter-1.safetensors").read_bytes().replace(b'"format":"1"', b'"format":"2"')
    (tmp_path / "adapter.safetensors").write_bytes(later)
    with pytest.raises(DoubtlineError, match="later release"):
        load_model(tmp_path)


def test_without_the_multilingual_model_english_goes_on_and_the_rest_says_so(model, monkeypatch, capsys):
    def refuse(*_):
        raise DoubtlineError("cannot download it")

    monkeypatch.setattr(loading, "download", refuse)
    monkeypatch.setattr(model, "multilingual", loading._Multilingual(None, False))
    for _ in range(2):
        turns = user("Wie lange?"), bot("Die Frist beträgt 7 Monate.", context=["Die Frist beträgt 3 Monate."])
        verdict = last(Detector(model), *turns, may_fail=True)
        assert (types(verdict), "not in English" in unchecked(verdict)) == ({"contradiction"}, True)
    assert capsys.readouterr().err == "cannot download it\n"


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
    (tmp_path / "tokenizer.json").symlink_to(find_model(None).base / "tokenizer.json")
    (tmp_path / "config.json").write_text(json.dumps({"id2label": {0: "CONTRADICTION", 1: "NEUTRAL", 2: "ENTAILMENT"}}))
    return tmp_path


def test_a_users_model_is_read_by_its_own_labels_and_fetches_no_other(own_model):
    detector = Detector(load_model(own_model))
    assert detector.verifier.read(PAIRS[:1])[0].labels.contradiction > 0.99
    assert (detector.verifier.is_trained, detector.verifier.multilingual()) == (False, None)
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
