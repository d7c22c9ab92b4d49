"""What users stored with each release still opens. frameworks/torch_released_test.py has PyTorch's files."""

import json
import pickle
import subprocess
import sys

import numpy as np
import pytest
from gpu import RELEASES

import convolt

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


@pytest.mark.parametrize("name", ["layer_list.pickle", "onnx.pickle"])
def test_a_pickled_model(release, name):
    model = pickle.loads((release / name).read_bytes())
    x, y = np.load(release / "input.npy"), np.load(release / "output.npy")
    on_gpu = convolt.Model(model._recipe._replace(device="cuda"))
    for each in (model, pickle.loads(pickle.dumps(model)), on_gpu):
        np.testing.assert_allclose(each(x), y, rtol=0, atol=1e-6)


def test_a_pickled_model_keeps_its_leniency(release):
    recipe = pickle.loads((release / "layer_list.pickle").read_bytes())._recipe
    model = convolt.Model(recipe._replace(weights={**recipe.weights, "9.bias": np.ones(3, np.float32)}))
    np.testing.assert_allclose(
        model(np.load(release / "input.npy")), np.load(release / "output.npy"), rtol=0, atol=1e-6
    )


def test_a_results_file(release, tmp_path):
    stored = json.loads((release / "results.json").read_text())
    if convolt._core.device_name(0) != stored["device"]:
        pytest.skip(f"the results are of a {stored['device']}")
    # A count that no run would give shows that the case was read, and not run again.
    stored["cases"][0]["checked"] += 1
    results = tmp_path / "results.json"
    results.write_text(json.dumps(stored))
    options = "--against reference --mode f16-nhwc --batch 1 --json --results"
    command = ["check", release / "suite.csv", *options.split(), results]
    printed = subprocess.run(
        [sys.executable, "-m", "convolt", *command], capture_output=True, check=True
    ).stdout
    for old, new in zip(stored["cases"], json.loads(printed)["cases"], strict=True):
        assert old.items() <= new.items()
