import numpy as np
import pytest
import torch

import convolt


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
@pytest.mark.parametrize(("length", "size"), [(14, 46), (50_021, 160_001), (300_007, 70_001)])
def test_nearest_resizing_takes_the_elements_that_pytorch_does(tmp_path, device, mode, length, size):
    (tmp_path / "net.txt").write_text(f"Upsample(size={size}, mode='{mode}')")
    x = np.arange(length, dtype=np.float32).reshape(1, 1, -1)
    expected = torch.nn.Upsample(size=size, mode=mode)(torch.from_numpy(x)).numpy()
    np.testing.assert_array_equal(convolt.load(tmp_path / "net.txt", device=device)(x), expected)
