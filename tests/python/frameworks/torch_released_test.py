"""The modules that users saved and exported with each release still open."""

import numpy as np
import pytest
import torch
from gpu import RELEASES

import convolt.torch

pytestmark = pytest.mark.parametrize("release", RELEASES, ids=lambda folder: folder.name)


def assert_gives_the_output(module, release):
    with torch.no_grad():
        y = module(torch.from_numpy(np.load(release / "input.npy")))
    np.testing.assert_allclose(y, np.load(release / "output.npy"), rtol=0, atol=1e-6)


def test_a_saved_module(release):
    module = torch.load(release / "accelerated.pt", weights_only=False)
    assert type(module[0]) in convolt.torch._modules.SUBCLASSES
    assert_gives_the_output(module, release)


def test_an_exported_module(release):
    program = torch.export.load(release / "exported.pt2")
    assert torch.ops.convolt.conv.default in {node.target for node in program.graph.nodes}
    assert_gives_the_output(program.module(), release)
