"""Export small models at one size, and record PyTorch's answer at another, in tests/data/onnx/frozen.

    python tests/data/make_frozen_cases.py [NAME...]

Needs torch and onnxscript. A model goes through both of PyTorch's exporters.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
import torch.nn.functional as F
from torch import Tensor, nn

Shape = tuple[int, ...]


@dataclass
class Case:
    forward: Callable[..., Any]  # Of a Model and the inputs.
    declared: list[Shape]
    given: list[Shape]
    says: str = ""  # Part of the error, if it must be refused.


class Model(nn.Module):
    """Has every layer that a case may use. An exporter keeps those that are."""

    def __init__(self, forward: Callable[..., Any]) -> None:
        super().__init__()
        self.function = forward
        self.conv = nn.Conv2d(2, 4, 3, padding=1)
        self.down = nn.Conv2d(4, 4, 3, stride=2, padding=1)
        self.valid = nn.Conv2d(2, 4, 3, stride=2)
        self.causal = nn.Conv1d(2, 4, 3, padding=4, dilation=2)
        self.up = nn.ConvTranspose2d(4, 4, 2, stride=2)
        self.norm = nn.GroupNorm(2, 4)
        self.linear = nn.Linear(4, 3)
        self.qkv = nn.Linear(4, 12)
        self.lstm = nn.LSTM(4, 3, batch_first=True)
        self.lstm_by_time = nn.LSTM(4, 3)
        self.token = nn.Parameter(torch.randn(1, 1, 4))
        self.positions = nn.Parameter(torch.randn(1, 96, 4))

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(self, *inputs)


def tokens(m: Model, x: Tensor) -> Tensor:
    return m.conv(x).flatten(2).transpose(1, 2)


def classify(m: Model, x: Tensor) -> Tensor:
    return m.linear(F.adaptive_avg_pool2d(m.conv(x), 1).view(x.size(0), -1))


def attend(m: Model, x: Tensor) -> Tensor:
    y = torch.cat([m.token.expand(x.size(0), -1, -1), tokens(m, x)], 1)
    batch, length, _ = y.shape
    q, k, v = m.qkv(y).reshape(batch, length, 3, 2, 2).permute(2, 0, 3, 1, 4).unbind(0)
    return ((q @ k.transpose(2, 3)).softmax(-1) @ v).transpose(1, 2).reshape(batch, length, 4)[:, 0]


def shuffle(m: Model, x: Tensor) -> Tensor:
    batch, _, height, width = x.shape
    y = m.conv(x).view(batch * 2, 2, height * width).softmax(1).view(batch, 2, 2, height, width)
    return y.transpose(1, 2).reshape(batch, 4, height, width)


def twins(m: Model, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
    first, second = m.conv(torch.cat([x, y])).view(2 * x.size(0), 4, -1).split(x.size(0))
    return first - second, second


def modulate(m: Model, x: Tensor) -> Tensor:
    """A filter for each sample, as in StyleGAN."""
    batch = x.size(0)
    filters = m.conv.weight * x.mean((2, 3)).view(batch, 1, 2, 1, 1)
    return F.conv2d(x.view(1, batch * 2, 4, 6), filters.view(batch * 4, 2, 3, 3), groups=batch).view(
        batch, 4, -1
    )


def segment(m: Model, x: Tensor) -> Tensor:
    y = F.relu6(m.conv(x / 255))
    deep = F.hardswish(m.down(F.avg_pool2d(F.max_pool2d(y, 2), 2)))
    deep = deep * deep.mean((2, 3), keepdim=True).sigmoid()
    return torch.cat([y, F.interpolate(m.up(deep), scale_factor=4.0, mode="bilinear")], 1)


def pad_as_tensorflow(m: Model, x: Tensor) -> Tensor:
    height, width = (2 - int(size + 1) % 2 for size in x.shape[2:])
    return m.valid(F.pad(x, (width // 2, width - width // 2, height // 2, height - height // 2)))


def grid(x: Tensor) -> Tensor:
    return torch.from_numpy(np.indices([int(size) for size in x.shape[2:]], np.float32)).flatten(1)


def by_batch(declared: int, given: int, forward: Callable[..., Any], *rest: Shape, says: str = "") -> Case:
    shapes = rest or [(2, 4, 6)]
    return Case(forward, [(declared, *s) for s in shapes], [(given, *s) for s in shapes], says)


def by_map(forward: Callable[..., Any], says: str = "", given: Shape = (1, 2, 12, 8)) -> Case:
    return Case(forward, [(1, 2, 8, 12)], [given], says)


MIXES = "separate samples"
CASES = {
    "batch-classifier": by_batch(1, 3, classify),
    "batch-short-last-piece": by_batch(4, 6, classify),
    "batch-under-one-piece": by_batch(4, 1, classify),
    "batch-squeezed": by_batch(1, 3, lambda m, x: classify(m, x).squeeze(0).softmax(-1)),
    "batch-squeezed-to-a-number": by_batch(1, 3, lambda m, x: classify(m, x)[:, :1].squeeze().sigmoid()),
    "batch-filter-for-one-sample": by_batch(1, 3, modulate),
    "batch-filter-for-each-sample": by_batch(2, 3, modulate),
    "batch-resize": by_batch(2, 3, lambda m, x: F.interpolate(m.conv(x), size=(5, 7), mode="bilinear")),
    "batch-attention": by_batch(1, 3, attend),
    "batch-attention-token-repeated": by_batch(2, 5, attend),
    "batch-merged-with-groups": by_batch(2, 3, shuffle),
    "batch-group-norm": by_batch(1, 3, lambda m, x: m.norm(m.conv(x))),
    "batch-lstm": by_batch(1, 3, lambda m, x: m.lstm(x)[0], (5, 4)),
    "batch-lstm-state-repeated": by_batch(2, 3, lambda m, x: m.lstm(x)[0][:, -1], (5, 4)),
    "batch-rows-of-boxes": by_batch(2, 3, lambda m, x: tokens(m, x).reshape(x.size(0) * 24, 4)),
    "batch-two-inputs": by_batch(2, 3, twins, (2, 4, 6), (2, 4, 6)),
    "batch-shared-mask": Case(
        lambda m, x, mask: (m.conv(x) * mask).view(x.size(0), -1),
        [(1, 2, 4, 6), (1, 1, 4, 6)],
        [(3, 2, 4, 6), (1, 1, 4, 6)],
    ),
    "batch-centred": by_batch(1, 3, lambda m, x: x - x.mean(0, keepdim=True)),
    "batch-and-map": Case(lambda m, x: m.linear(m.conv(x).mean((2, 3))), [(1, 2, 8, 12)], [(2, 2, 5, 7)]),
    "batch-centred-then-viewed": by_batch(
        1, 3, lambda m, x: (x - x.mean(0, keepdim=True)).view(x.size(0), -1), says=MIXES
    ),
    "batch-less-the-first": by_batch(2, 4, lambda m, x: (x - x[:1]).view(x.size(0), -1), says=MIXES),
    "batch-is-time-with-positions": by_batch(
        4, 8, lambda m, x: x + m.positions[0, : x.size(0)], (4,), says=MIXES
    ),
    "batch-is-time": by_batch(3, 5, lambda m, x: m.lstm_by_time(x)[0], (2, 4)),
    "batch-is-one-step-of-time": by_batch(
        1, 5, lambda m, x: m.lstm_by_time(x)[0].reshape(x.size(0), -1), (2, 4), says=MIXES
    ),
    "size-segmenter": Case(segment, [(1, 2, 16, 24)], [(1, 2, 32, 8)]),
    "size-odd-strides": by_map(lambda m, x: F.max_pool2d(m.down(m.conv(x)), 2), given=(1, 2, 9, 15)),
    "size-causal": Case(lambda m, x: m.causal(x)[:, :, :-4], [(1, 2, 16)], [(1, 2, 9)]),
    "size-differences": by_map(lambda m, x: x[:, :, 1:, ::2] - x[:, :, :-1, 1::2]),
    "size-attention": by_map(lambda m, x: ((y := tokens(m, x)) @ y.transpose(1, 2) * 0.5).softmax(-1) @ y),
    "size-total": by_map(lambda m, x: m.conv(x).sum((2, 3))),
    "size-same-padding-kept": by_map(pad_as_tensorflow),
    "size-same-padding": by_map(pad_as_tensorflow, "padding", given=(1, 2, 9, 11)),
    "size-padded-to-a-multiple": by_map(lambda m, x: m.conv(F.pad(x, (0, -x.size(3) % 8))), "padding"),
    "size-resize": by_map(lambda m, x: F.interpolate(m.down(m.conv(x)), size=x.shape[2:]), "Resize"),
    "size-resize-of-a-mean": by_map(
        lambda m, x: F.interpolate(x.mean((2, 3), keepdim=True), size=x.shape[2:]), "Resize"
    ),
    "size-expand": by_map(lambda m, x: x.mean((2, 3), keepdim=True).expand(-1, -1, *x.shape[2:]), "Expand"),
    "size-view": by_map(lambda m, x: x.flatten(2).softmax(2).view(1, 2, -1, x.size(3)), "Reshape"),
    "size-crop": by_map(lambda m, x: x[:, :, :, x.size(3) // 2 :], "Slice"),
    "size-middle-row": by_map(lambda m, x: x[:, :, x.size(2) // 2], "Gather"),
    "size-positions": by_map(lambda m, x: tokens(m, x) + m.positions, "made for that size"),
    "size-anchors": by_map(lambda m, x: x.reshape(1, 2, -1) + grid(x), "made for that size"),
    "size-pool-of-the-map": by_map(
        lambda m, x: F.avg_pool2d(x, [int(size) for size in x.shape[2:]]), "Pool", given=(1, 2, 9, 13)
    ),
    "size-adaptive-pool": by_map(lambda m, x: F.adaptive_avg_pool2d(x, 4), "Pool"),
    "size-adaptive-pool-of-pairs": by_map(lambda m, x: F.adaptive_avg_pool2d(x, (4, 6)), "Pool"),
    "size-adaptive-max-pool": by_map(lambda m, x: F.adaptive_max_pool2d(x, 2), "Pool", given=(1, 2, 9, 13)),
    "size-divisor": by_map(lambda m, x: x.sum(3) * (0.3 / int(x.size(3))), "sum"),
    "size-factor": by_map(lambda m, x: m.conv(x).sigmoid() * int(x.size(3)), "number 12"),
    "size-variance": by_map(lambda m, x: x.var((2, 3)), "number 96", given=(1, 2, 4, 4)),
    "size-variance-from-the-shape": by_map(lambda m, x: x.var((2, 3)), given=(1, 2, 4, 4)),
}
ONE_EXPORTER = {
    "batch-is-time": "torchscript",  # The other gives it a Reshape that holds the length.
    "size-attention": "torchscript",  # Likewise.
    "size-adaptive-max-pool": "torchscript",  # The other cannot write it.
    "size-adaptive-pool-of-pairs": "torchscript",  # The other writes a plain AvgPool2d(2).
    "size-variance": "dynamo",
    "size-variance-from-the-shape": "torchscript",
}


def write(folder: Path, case: Case, dynamo: bool) -> None:
    torch.manual_seed(0)
    model = Model(case.forward).eval()
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / "model.onnx"
    example = tuple(torch.randn(shape) for shape in case.declared)
    torch.onnx.export(model, example, path, dynamo=dynamo, external_data=False, verbose=False)
    # The rest is the exporter's notes, with paths of the machine.
    exported = onnx.load(path)
    for part in [exported.graph, *exported.graph.node, *exported.graph.input, *exported.graph.output]:
        part.ClearField("metadata_props")
    exported.graph.ClearField("value_info")
    onnx.save(exported, path)

    inputs = [torch.randn(shape) for shape in case.given]
    with torch.no_grad():
        outputs = model(*inputs)
    for stem, tensors in ("input", inputs), ("output", outputs if isinstance(outputs, tuple) else [outputs]):
        for index, tensor in enumerate(tensors):
            np.save(folder / f"{stem}_{index}.npy", tensor.numpy())
    facts = {
        "dtype": "f32",
        "tolerance": 1e-5,
        "refusal": "required" if case.says else "no",
        "says": case.says,
    }
    (folder / "case.json").write_text(json.dumps(facts) + "\n")


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        for exporter in [ONE_EXPORTER[name]] if name in ONE_EXPORTER else ["torchscript", "dynamo"]:
            write(
                Path(__file__).parent / "onnx/frozen" / f"{name}-{exporter}",
                CASES[name],
                exporter == "dynamo",
            )
