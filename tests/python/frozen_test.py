"""Models that hold the sizes they were exported for."""

import numpy as np
import pytest
from gpu import ROOT

import convolt

FROZEN = ROOT / "tests/data/onnx/frozen"


@pytest.mark.parametrize(("device", "on_gpu"), [("cpu", False), ("cuda", False), ("cuda", True)])
def test_a_held_batch_runs_in_pieces(device, on_gpu):
    case = FROZEN / "batch-resize-dynamo"
    x, expected = np.load(case / "input_0.npy"), np.load(case / "output_0.npy")
    model = convolt.load(case / "model.onnx", device=device)
    for count in 3, 2, 1:
        y = model(convolt.to_device(x[:count])).numpy() if on_gpu else model(x[:count])
        np.testing.assert_allclose(y, expected[:count], atol=1e-5, strict=True)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_held_map_is_refused(device):
    case = FROZEN / "size-anchors-dynamo"
    with pytest.raises(convolt.InputError, match="exported for 1x2x8x12"):
        convolt.load(case / "model.onnx", device=device)(np.load(case / "input_0.npy"))
