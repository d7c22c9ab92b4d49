"""Models as people paste them. Those in tests/data/models are model-written, in the styles of their names."""

import json
import warnings

import numpy as np
import pastes
import pytest
from gpu import ROOT

import convolt

MODELS = ROOT / "tests/data/models"
SOURCES = ROOT / "tests/data/sources"
CASES = [json.loads(line) for line in (SOURCES / "cases.jsonl").read_text().splitlines()]


@pytest.mark.parametrize("path", sorted(MODELS.glob("torch-*.txt")), ids=lambda path: path.stem)
def test_source_has_pytorchs_sizes_counts_and_values(path):
    pastes.check_torch(path)


@pytest.mark.parametrize("name", ["torch-tutorial", "torch-text-cnn"])
def test_source_runs_on_kernels(name):
    pastes.check_torch(MODELS / f"{name}.txt", device="cuda")


@pytest.mark.parametrize("path", sorted(MODELS.glob("keras-*.txt")), ids=lambda path: path.stem)
def test_source_has_kerass_sizes_and_counts(path):
    pastes.check_keras(path)


@pytest.mark.parametrize(
    ("layer", "shape", "names"),
    [
        ("Embedding(9, 3)(x)", (5,), "embeddings"),
        ("GRU(3, go_backwards=True)(x)", (5, 4), "kernel recurrent_kernel bias"),
        ("SimpleRNN(3, 'relu', return_sequences=True)(x)", (5, 4), "kernel recurrent_kernel bias"),
        (
            "Bidirectional(LSTM(3, return_sequences=True))(x)",
            (5, 4),
            "forward.kernel forward.recurrent_kernel forward.bias "
            "backward.kernel backward.recurrent_kernel backward.bias",
        ),
        ("TimeDistributed(Conv1D(2, 3))(x)", (2, 5, 4), "kernel bias"),
        ("GroupNormalization(2)(x)", (5, 4), "gamma beta"),
        (
            "MultiHeadAttention(2, 3, 5)(x, x[:, 1:])",
            (5, 4),
            "query.kernel query.bias key.kernel key.bias value.kernel value.bias "
            "attention_output.kernel attention_output.bias",
        ),
        ("Dot(2, normalize=True)([x, Attention()([x[:, 2:], x])])", (5, 4), ""),
        ("Resizing(7, 3)(RandomFlip()(x))", (5, 4, 2), ""),
        ("Average()([x, Maximum()([x, RepeatVector(5)(x[:, 0])]), Subtract()([x, x[:, 1]])])", (5, 4), ""),
    ],
)
def test_keras_layers_have_kerass_values(tmp_path, layer, shape, names):
    text = f"import keras\nfrom keras.layers import *\nx = Input({shape})\nmodel = keras.Model(x, {layer})\n"
    (tmp_path / "model.py").write_text(text)
    model = pastes.execute(text)["model"]
    random = np.random.default_rng(0)
    weights = [random.normal(size=weight.shape).astype("float32") for weight in model.trainable_weights]
    for variable, values in zip(model.trainable_weights, weights, strict=True):
        variable.assign(values)
    x = (
        random.integers(9, size=(2, *shape)) if "Embedding" in layer else random.normal(size=(2, *shape))
    ).astype("float32")
    named = {f"0.{name}": values for name, values in zip(names.split(), weights, strict=True)}
    result = convolt.load(tmp_path / "model.py", named, device="cpu")(x)
    np.testing.assert_allclose(result, model(x, training=False).detach().numpy(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case["dialect"] == "torch" and "says" not in case],
    ids=lambda case: case["name"],
)
def test_the_module_of_each_case_gets_its_size(case):
    variables = pastes.execute((SOURCES / f"{case['name']}.txt").read_text())
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        plan = convolt.plan(variables.get("model") or variables["Net"](), case["shapes"])
    assert f"write Linear({case['size']}, " in str(caught[-1].message)
    assert next(layer.in_features for layer in plan.layers if layer.type == "Linear") == case["size"]
    assert plan.output[0] == case["shapes"][0][0]
