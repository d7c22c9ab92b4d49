"""Small networks of ten kinds run on kernels, with their fusions, and agree with onnxruntime."""

import architectures
import onnxruntime
import pytest
from random_graphs import Case
from runner_process import TOLERANCE, difference

# The most launches that each may take. More means that a rewrite or a fusion has stopped applying.
LAUNCHES = {
    "resnet": 7,
    "mobilenet": 4,
    "efficientnet": 7,
    "convnext": 6,
    "yolo": 12,
    "dynunet": 10,
    "flux": 12,
    "wan": 8,
    "hifigan": 5,
    "esrgan": 5,
}


@pytest.mark.parametrize("name", LAUNCHES)
def test_it_agrees_with_onnxruntime(runner, name):
    net = architectures.Net()
    model = net.model(getattr(architectures, name)(net))
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    expected = onnxruntime.InferenceSession(model.SerializeToString(), options).run(None, net.inputs)

    runs = [
        {"on": "plan", "dtype": "f32"},
        {"on": "kernels", "dtype": "f16"},
        {"on": "count", "dtype": "f16"},
    ]
    if name in ("dynunet", "flux"):
        # Slow memory gives their small norms the fusions of large ones.
        runs += [{"on": on, "dtype": "f16", "slow_memory": True} for on in ("norms", "kernels")]
    runner.start(Case(model, net.inputs, expected, runs_in_f16=True), runs)
    results = runner.finish()
    assert not difference(results[0], expected, TOLERANCE["f32"])
    assert not difference(results[1], expected, TOLERANCE["f16"] / 4)
    assert results[2][0] <= LAUNCHES[name]
    if len(runs) > 3:
        assert results[3][0].min() > 0
        assert not difference(results[4], expected, TOLERANCE["f16"] / 4)
