"""Export real networks as ONNX case folders: model.onnx, input_0.npy and output_0.npy.

    python tests/models/export.py FOLDER [NAME...]
    CONVOLT_MODELS=FOLDER build/tests/test_onnx --gtest_filter='*Models*'

Needs torch, torchvision, timm, onnxscript, onnxruntime and scikit-image.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import skimage.data
import timm
import torch
import torchvision
from PIL import Image

PRETRAINED = ("resnet18", "resnet50")
SEEDED: dict[str, dict[str, Any]] = {
    "mobilenet_v2": {},
    "mobilenet_v3_small": {},
    "efficientnet_b0": {},
    "densenet121": {},
    "shufflenet_v2_x1_0": {},
    "convnext_tiny": {"layer_scale": 0.5},  # The default, 1e-6, would hide every block.
    "deeplabv3_mobilenet_v3_large": {"weights_backbone": None},
}
# Small, so that the simulated GPU is quick.
IMAGE = (3, 64, 64)


def export_pretrained(name: str, folder: Path) -> None:
    """A ResNet through the default exporter, with PyTorch's answer for a photograph of a cat."""
    model = timm.create_model(f"{name}.a1_in1k", pretrained=True).eval()
    photograph = Image.fromarray(skimage.data.chelsea())
    photograph.save(folder / "photograph.png")
    prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    x = prepare(photograph)[None]
    # An example batch of one would be taken for a constant.
    batch = ({0: torch.export.Dim("batch")},)
    torch.onnx.export(model, (torch.cat([x, x]),), folder / "model.onnx", dynamic_shapes=batch, verbose=False)
    np.save(folder / "input_0.npy", x.numpy())
    np.save(folder / "output_0.npy", model(x).numpy())


def calibrate(model: torch.nn.Module) -> None:
    """Set batch-norm statistics from random input. Otherwise the outputs vanish, and anything passes."""
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
            module.train()
    model(torch.randn(16, *IMAGE))
    model.eval()


def export_seeded(name: str, folder: Path) -> None:
    """A torchvision network with seeded weights through the older exporter, with onnxruntime's answer."""
    torch.manual_seed(0)
    model = torchvision.models.get_model(name, **SEEDED[name]).eval()
    calibrate(model)
    x = torch.randn(1, *IMAGE)
    path = folder / "model.onnx"
    sizes = {"x": {0: "batch", 2: "height", 3: "width"}}
    torch.onnx.export(model, (x,), path, dynamo=False, input_names=["x"], dynamic_axes=sizes)
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    np.save(folder / "input_0.npy", x.numpy())
    np.save(
        folder / "output_0.npy", onnxruntime.InferenceSession(path, options).run(None, {"x": x.numpy()})[0]
    )


def main() -> None:
    known = [*PRETRAINED, *SEEDED]
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=known, help=f"some of {', '.join(known)}")
    arguments = parser.parse_args()
    if unknown := sorted(set(arguments.names) - set(known)):
        parser.error(f"unknown networks: {', '.join(unknown)}")
    torch.set_grad_enabled(False)
    for name in arguments.names:
        folder = arguments.folder / name
        folder.mkdir(parents=True, exist_ok=True)
        if name in PRETRAINED:
            export_pretrained(name, folder)
        else:
            export_seeded(name, folder)
        print(folder, flush=True)


if __name__ == "__main__":
    main()
