"""Other people's models through torch.compile's backend, on kernels, against eager PyTorch."""

import diffusers
import pytest
import timm
import torch
from torch_on_kernels import Kernels

import convolt
from convolt.torch._backend import backend

# timm has a miniature of each family of its models, for tests.
MINIATURES = ["test_resnet", "test_efficientnet_gn", "test_convnext", "test_nfnet"]


def image_decoder():
    blocks = {"down_block_types": ["DownEncoderBlock2D"] * 2, "up_block_types": ["UpDecoderBlock2D"] * 2}
    vae = diffusers.AutoencoderKL(**blocks, block_out_channels=[16, 32], norm_num_groups=4).eval()
    return lambda z: vae.decode(z).sample, [torch.randn(1, 4, 6, 5)]


def video_decoder():
    vae = diffusers.AutoencoderKLWan(
        base_dim=8, z_dim=4, dim_mult=[1, 2], num_res_blocks=1, temperal_downsample=[True]
    )
    return lambda z: vae.eval().decode(z).sample, [torch.randn(1, 4, 2, 4, 3)]


def denoiser():
    unet = diffusers.UNet2DConditionModel(
        down_block_types=["CrossAttnDownBlock2D", "DownBlock2D"],
        up_block_types=["UpBlock2D", "CrossAttnUpBlock2D"],
        block_out_channels=[16, 32],
        layers_per_block=1,
        norm_num_groups=4,
        cross_attention_dim=16,
        attention_head_dim=2,
    ).eval()
    return lambda *inputs: unet(*inputs).sample, [
        torch.randn(1, 4, 8, 8),
        torch.tensor([7]),
        torch.randn(1, 3, 16),
    ]


def classifier(name):
    model = timm.create_model(name).eval()
    # Many start a residual branch at zero, which would hide it.
    for scale in (each for each in model.parameters() if each.dim() == 1):
        scale.uniform_(0.3, 0.8)
    return model, [torch.randn(2, 3, 32, 32)]


@pytest.mark.parametrize("make", [image_decoder, video_decoder, denoiser, *MINIATURES])
@torch.no_grad()
def test_it_matches_eager_and_leaves_no_convolution(make, monkeypatch):
    torch.compiler.reset()
    torch.manual_seed(0)
    function, inputs = make() if callable(make) else classifier(make)
    expected = function(*inputs)
    Kernels(monkeypatch)
    fast, results = torch.compile(function, backend=backend), []
    report = convolt.torch.explain(lambda: results.append(fast(*inputs)))
    torch.testing.assert_close(
        results[0], expected, rtol=0, atol=2e-5 * expected.abs().max(), check_stride=True
    )
    assert all(engine.launches > 0 for engine in report.engines)
    assert any("conv" in name for engine in report.engines for name in engine.operators)
    assert not [name for name, _ in report.left if "conv" in name or "pool" in name]
