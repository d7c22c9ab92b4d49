"""Ten architectures at a small size with seeded weights, spelt as PyTorch's exporters spell them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from graph_builder import Array, model_of, port
from onnx import ModelProto, helper, numpy_helper


class Net:
    """Writes a graph, in which a value is its name."""

    def __init__(self) -> None:
        self.rng = np.random.default_rng(0)
        self.nodes: list[Any] = []
        self.constants: dict[str, Array] = {}
        self.inputs: dict[str, Array] = {}

    def input(self, *shape: int) -> str:
        """Its values fit every 16-bit type."""
        name = f"x{len(self.inputs)}"
        self.inputs[name] = np.float32(self.rng.integers(-64, 65, shape) / 32)
        return name

    def constant(self, values: Any) -> str:
        array = np.asarray(values)
        name = f"c{len(self.constants)}"
        self.constants[name] = array.astype(np.float32) if array.dtype == np.float64 else array
        return name

    def weight(self, *shape: int, scale: float = 0.3, mean: float = 0) -> str:
        return self.constant(self.rng.normal(mean, scale, shape))

    def several(self, kind: str, count: int, *inputs: Any, **attributes: Any) -> list[str]:
        """An input that is no name is a constant."""
        names = [each if isinstance(each, str) else self.constant(each) for each in inputs]
        outputs = [f"v{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, names, outputs, **attributes))
        return outputs

    def __call__(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        return self.several(kind, 1, *inputs, **attributes)[0]

    def conv(self, x: str, ins: int, outs: int, kernel: Sequence[int] = (1, 1), **attributes: Any) -> str:
        """It pads to keep the size, unless it is given pads."""
        shape = [outs, ins // attributes.get("group", 1), *kernel]
        dilations = attributes.get("dilations", [1] * len(kernel))
        attributes.setdefault("pads", [k // 2 * d for k, d in zip(kernel, dilations, strict=True)] * 2)
        weights = self.weight(*shape, scale=math.prod(shape[1:]) ** -0.5)
        return self("Conv", x, weights, self.weight(outs), **attributes)

    def transposed(self, x: str, ins: int, outs: int, kernel: Sequence[int], **attributes: Any) -> str:
        weights = self.weight(ins, outs, *kernel, scale=ins**-0.5)
        return self("ConvTranspose", x, weights, self.weight(outs), **attributes)

    def linear(self, x: str, ins: int, outs: int) -> str:
        return self("Add", self("MatMul", x, self.weight(ins, outs, scale=ins**-0.5)), self.weight(outs))

    def silu(self, x: str) -> str:
        return self("Mul", x, self("Sigmoid", x))

    def doubled(self, x: str) -> str:
        settings = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        return self("Resize", x, "", [1.0, 1.0, 2.0, 2.0], **settings)

    def classified(self, x: str, channels: int) -> str:
        return self.linear(self("Flatten", self("GlobalAveragePool", x)), channels, 10)

    def attention(self, queries: str, keys: str, values: str, channels: int) -> str:
        """Of [batch, tokens, channels]."""
        scores = self("MatMul", self("Mul", queries, channels**-0.5), self("Transpose", keys, perm=[0, 2, 1]))
        return self("MatMul", self("Softmax", scores, axis=-1), values)

    def model(self, outputs: list[str]) -> ModelProto:
        inputs = [port(name, array.dtype, array.shape) for name, array in self.inputs.items()]
        results = [port(name, np.dtype(np.float32)) for name in outputs]
        weights = [numpy_helper.from_array(array, name) for name, array in self.constants.items()]
        return model_of(helper.make_graph(self.nodes, "net", inputs, results, weights), 18)


def resnet(n: Net) -> list[str]:
    x = n("Relu", n.conv(n.input(2, 3, 32, 32), 3, 32, [7, 7], strides=[2, 2]))
    x = n("MaxPool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4)
    y = n("Relu", n.conv(n("Relu", n.conv(x, 32, 16)), 16, 16, [3, 3]))
    return [n.classified(n("Relu", n("Add", n.conv(y, 16, 32), x)), 32)]


def mobilenet(n: Net) -> list[str]:
    x = n("Clip", n.conv(n.input(2, 3, 24, 24), 3, 16, [3, 3], strides=[2, 2]), 0.0, 6.0)
    y = n("Clip", n.conv(x, 16, 96), 0.0, 6.0)
    y = n("Clip", n.conv(y, 96, 96, [3, 3], group=96), 0.0, 6.0)
    return [n("Add", x, n.conv(y, 96, 16))]


def efficientnet(n: Net) -> list[str]:
    y = n.silu(n.conv(n.input(2, 16, 12, 12), 16, 96))
    y = n.silu(n.conv(y, 96, 96, [5, 5], group=96, strides=[2, 2]))
    gate = n("Sigmoid", n.conv(n.silu(n.conv(n("GlobalAveragePool", y), 96, 4)), 4, 96))
    return [n.conv(n("Mul", gate, y), 96, 24)]


def convnext(n: Net) -> list[str]:
    x = n.conv(n.input(2, 3, 32, 32), 3, 32, [4, 4], strides=[4, 4], pads=[0] * 4)
    y = n("Transpose", n.conv(x, 32, 32, [7, 7], group=32), perm=[0, 2, 3, 1])
    y = n.linear(n("LayerNormalization", y, n.weight(32, mean=1), n.weight(32), epsilon=1e-6), 32, 128)
    y = n("Mul", n("Mul", y, n("Add", n("Erf", n("Div", y, math.sqrt(2))), 1.0)), 0.5)
    y = n("Transpose", n.linear(y, 128, 32), perm=[0, 3, 1, 2])
    return [n("Add", n("Mul", n.weight(32, 1, 1), y), x)]


def yolo(n: Net) -> list[str]:
    """A C2f block, a top-down join, and a head over two scales that decodes boxes."""
    first, second = n.several("Split", 2, n.silu(n.conv(n.input(2, 8, 8, 8), 8, 32)), [16, 16], axis=1)
    inner = n("Add", second, n.silu(n.conv(second, 16, 16, [3, 3])))
    fine = n("Concat", first, second, inner, axis=1)
    coarse = n("MaxPool", fine, kernel_shape=[2, 2], strides=[2, 2])
    fine = n.silu(n.conv(n("Concat", n.doubled(coarse), fine, axis=1), 96, 48))

    def head(channels: int) -> str:
        scales = [n("Reshape", n.conv(x, 48, channels), [2, channels, -1]) for x in (fine, coarse)]
        return n("Concat", *scales, axis=2)

    bins = n("Softmax", n("Transpose", n("Reshape", head(32), [2, 4, 8, -1]), perm=[0, 2, 1, 3]), axis=1)
    sides = n("Reshape", n("Conv", bins, np.arange(8.0).reshape(1, 8, 1, 1) / 8), [2, 4, -1])
    before, after = n.several("Split", 2, sides, [2, 2], axis=1)
    anchors = n.weight(1, 2, 80)
    low, high = n("Sub", anchors, before), n("Add", anchors, after)
    boxes = n("Concat", n("Div", n("Add", low, high), 2.0), n("Sub", high, low), axis=1)
    return [n("Concat", n("Mul", boxes, n.weight(1, 80, mean=1)), n("Sigmoid", head(8)), axis=1)]


def dynunet(n: Net) -> list[str]:
    def unit(x: str, ins: int, outs: int, stride: int = 1) -> str:
        y = n.conv(x, ins, outs, [3, 3, 3], strides=[stride] * 3)
        return n("LeakyRelu", n("InstanceNormalization", y, n.weight(outs, mean=1), n.weight(outs)))

    skip = unit(n.input(1, 1, 12, 14, 14), 1, 16)
    up = n.transposed(unit(skip, 16, 32, 2), 32, 16, [2, 2, 2], strides=[2, 2, 2])
    return [n.conv(unit(n("Concat", up, skip, axis=1), 32, 32), 32, 2, [1, 1, 1])]


def flux(n: Net) -> list[str]:
    def group_norm(x: str) -> str:
        groups = n(
            "InstanceNormalization", n("Reshape", x, [0, 8, -1]), np.ones(8), np.zeros(8), epsilon=1e-6
        )
        scaled = n("Mul", n("Reshape", groups, n("Shape", x)), n.weight(32, 1, 1, mean=1))
        return n("Add", scaled, n.weight(32, 1, 1))

    x = n.conv(n.input(1, 4, 32, 34), 4, 32, [3, 3])
    tokens = n("Transpose", n("Reshape", group_norm(x), [1, 32, -1]), perm=[0, 2, 1])
    queries, keys, values = (n.linear(tokens, 32, 32) for _ in range(3))
    attended = n("Transpose", n.attention(queries, keys, values, 32), perm=[0, 2, 1])
    x = n.conv(n.doubled(n("Add", n("Reshape", attended, [1, 32, 32, 34]), x)), 32, 32, [3, 3])
    return [n("Add", x, n.conv(n.silu(group_norm(x)), 32, 32, [3, 3]))]


def wan(n: Net) -> list[str]:
    """A first frame with causal padding, frames interleaved, upsampling, and a layer with cached frames."""
    x = n("Pad", n.input(1, 16, 1, 4, 6), [0, 0, 2, 1, 1, 0, 0, 0, 1, 1])
    x = n("Reshape", n.conv(x, 16, 64, [3, 3, 3], pads=[0] * 6), [1, 2, 32, 1, 4, 6])
    halves = [n("Unsqueeze", n("Gather", x, half, axis=1), [3]) for half in (0, 1)]
    frames = n(
        "Transpose", n("Reshape", n("Concat", *halves, axis=3), [1, 32, 2, 4, 6]), perm=[0, 2, 1, 3, 4]
    )
    x = n.conv(n.doubled(n("Reshape", frames, [2, 32, 4, 6])), 32, 32, [3, 3])
    x = n("Transpose", n("Reshape", x, [1, 2, 32, 8, 12]), perm=[0, 2, 1, 3, 4])
    length = n("Expand", n("Clip", n("ReduceL2", x, [1]), 1e-12), n("Shape", x))
    y = n.silu(n("Mul", n("Mul", n("Div", x, length), math.sqrt(32)), n.weight(32, 1, 1, 1, mean=1)))
    joined = n("Pad", n("Concat", n.input(1, 32, 2, 8, 12), y, axis=2), [0, 0, 0, 1, 1] * 2)
    return [n("Add", n.conv(joined, 32, 32, [3, 3, 3], pads=[0] * 6), x), n("Slice", y, [-2], [2], [2])]


def hifigan(n: Net) -> list[str]:
    def branch(x: str, dilations: list[int]) -> str:
        for dilation in dilations:
            x = n("Add", n.conv(n("LeakyRelu", x, alpha=0.1), 16, 16, [3], dilations=[dilation]), x)
        return x

    x = n("Transpose", n.input(1, 20, 16), perm=[0, 2, 1])
    x = n.transposed(x, 16, 16, [8], strides=[4], pads=[2, 2])
    x = n("Div", n("Add", branch(x, [1, 3]), branch(x, [1])), 2.0)
    return [n("Tanh", n.conv(n("LeakyRelu", x), 16, 1, [7]))]


def esrgan(n: Net) -> list[str]:
    parts = [n.conv(n.input(1, 3, 8, 8), 3, 32, [3, 3])]
    for ins in (32, 48):
        parts.append(n("LeakyRelu", n.conv(n("Concat", *parts, axis=1), ins, 16, [3, 3]), alpha=0.2))
    x = n("Add", n("Mul", n.conv(n("Concat", *parts, axis=1), 64, 32, [3, 3]), 0.2), parts[0])
    return [n("LeakyRelu", n.conv(n.doubled(x), 32, 32, [3, 3]), alpha=0.2)]
