"""Stable Diffusion's pretrained decoder in bf16, against PyTorch's own. It comes from huggingface.co."""

import numpy as np
import onnx
import skimage
import torch
from diffusers import AutoencoderKL
from random_graphs import Case

SIDE = 64


def decibels(image, exact):
    """PSNR, of pixels from -1 to 1."""
    return 10 * np.log10(4 / np.mean((np.float64(image) - exact) ** 2))


@torch.no_grad()
def test_the_decoder_is_within_a_decibel_of_pytorch(runner, tmp_path):
    vae = AutoencoderKL.from_pretrained("stabilityai/sd-vae-ft-mse").eval()
    photograph = skimage.transform.resize(skimage.data.astronaut(), (SIDE, SIDE))
    pixels = torch.from_numpy(2 * photograph - 1).float().permute(2, 0, 1)[None]
    latent = vae.encode(pixels).latent_dist.mode().bfloat16().float()
    decoder = torch.nn.Sequential(vae.post_quant_conv, vae.decoder).eval()
    exact = decoder(latent).numpy()

    torch.onnx.export(decoder, (latent,), tmp_path / "decoder.onnx", dynamo=False, input_names=["latent"])
    case = Case(onnx.load(tmp_path / "decoder.onnx"), {"latent": latent.numpy()}, [exact], runs_in_f16=True)
    # Slow memory gives a small image the fusions of a large one.
    runner.start(case, [{"on": on, "dtype": "bf16", "slow_memory": True} for on in ("norms", "kernels")])
    theirs = decibels(decoder.bfloat16()(latent.bfloat16()).float().numpy(), exact)
    (fused,), (image,) = runner.finish()
    print(f"{decibels(image, exact):.2f} dB, and PyTorch {theirs:.2f}; moments and prologues: {fused}")
    assert fused.min() > 0
    assert decibels(image, exact) >= theirs - 1
