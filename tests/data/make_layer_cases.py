"""Writes cases/torch_layers.jsonl and cases/keras_layers.jsonl: small networks run by the frameworks.

Needs torch, torchinfo and keras. Inputs and weights are seeded multiples of 1/8, which keeps the files short.
"""

import json
import os
from pathlib import Path

os.environ["KERAS_BACKEND"] = "torch"

import keras
import numpy as np
import torch
import torchinfo

TORCH = [
    *(
        (f"Conv2d(2, 2, (2, 3), padding={padding}, padding_mode='{mode}')", (1, 2, 3, 4))
        for mode, padding in [("reflect", "(1, 2)"), ("replicate", "'same'"), ("circular", "'same'")]
    ),
    ("Conv1d(4, 6, 4, padding='same', dilation=3, groups=2)", (4, 7)),
    ("Conv3d(1, 2, 2, stride=(1, 2, 1), bias=False)", (2, 1, 2, 4, 3)),
    ("ConvTranspose2d(4, 2, (3, 2), 2, 1, (1, 0), groups=2)", (1, 4, 2, 3)),
    ("ConvTranspose1d(2, 3, 2, dilation=3, output_padding=2)", (2, 3)),
    ("LazyConv1d(3, 2)\nLazyBatchNorm1d()\nFlatten()\nLazyLinear(2)\nBatchNorm1d(2)", (2, 2, 4)),
    ("BatchNorm2d(2, eps=0.1, affine=False)", (1, 2, 2, 2)),
    ("BatchNorm2d(2, track_running_stats=False)", (2, 2, 2, 2)),
    ("InstanceNorm2d(2, affine=True)", (2, 2, 2, 3)),
    ("InstanceNorm1d(2)", (2, 5)),
    ("GroupNorm(2, 4)", (2, 4, 3)),
    ("LayerNorm((2, 3))", (2, 2, 3)),
    ("LayerNorm(3, bias=False)", (2, 3)),
    ("Linear(3, 2)\nDropout(0.3)\nIdentity()", (2, 2, 3)),
    ("Linear(3, 2, bias=False)", (3,)),
    *(
        (layer, (2, 3, 3))
        for layer in [
            *(
                "ReLU()",
                "ReLU6()",
                "LeakyReLU(0.2)",
                "PReLU()",
                "PReLU(3)",
                "ELU(0.5)",
                "CELU(0.5)",
                "SELU()",
            ),
            *(
                "GELU()",
                "GELU('tanh')",
                "SiLU()",
                "Mish()",
                "Sigmoid()",
                "LogSigmoid()",
                "Tanh()",
                "Softsign()",
            ),
            *(
                "Hardtanh(-2, 0.5)",
                "Hardsigmoid()",
                "Hardswish()",
                "Softplus(2, 3)",
                "Softmax(-1)",
                "Softmax()",
            ),
            *("LogSoftmax(dim=1)", "Flatten(0, 1)", "Flatten()\nUnflatten(1, (-1, 1, 3))"),
            *("ZeroPad2d((1, -1, 0, 2))", "ConstantPad1d((2, 1), 3.5)", "ReflectionPad2d((2, 1, 0, 2))"),
            *("ReplicationPad1d(4)", "CircularPad2d((3, 1, 2, 0))", "Upsample(size=7)", "Upsample(size=2)"),
            *("Upsample(scale_factor=1.5)", "Upsample(scale_factor=2.5, mode='linear')"),
            *(
                "Upsample(size=5, mode='nearest-exact')",
                "Upsample(size=1, mode='linear', align_corners=True)",
            ),
            "Upsample(scale_factor=1.5, mode='linear', recompute_scale_factor=True)",
            "Upsample(scale_factor=1.25, mode='linear')",
        ]
    ),
    ("ReplicationPad3d((1, 0, 0, 1, 2, 0))", (1, 1, 2, 2, 2)),
    ("Upsample(scale_factor=(2, 1/3), mode='bilinear')", (1, 1, 2, 7)),
    ("Upsample(scale_factor=1.15)", (1, 1, 100)),
    ("Upsample(size=(3, 2, 4), mode='trilinear')", (1, 1, 2, 3, 2)),
    ("UpsamplingBilinear2d(scale_factor=2)", (1, 1, 2, 3)),
    ("UpsamplingNearest2d(size=(3, 4))", (1, 1, 2, 3)),
    ("PixelShuffle(2)", (1, 8, 2, 1)),
    ("LSTM(3, 2)", (4, 2, 3)),
    ("LSTM(3, 2, bias=False)", (4, 3)),
    ("LSTM(2, 2, num_layers=2, batch_first=True, bidirectional=True)", (2, 3, 2)),
]

FIRST = "data_format='channels_first'"
KERAS = [
    ("Dense(3, activation='softmax')", (2, 2, 4)),
    ("Conv1D(2, 3, padding='causal', dilation_rate=2, activation='relu')", (1, 6, 2)),
    ("Conv2D(4, (2, 3), strides=2, padding='same', groups=2)", (1, 5, 4, 2)),
    (f"Conv2D(2, 2, activation='softmax', {FIRST})", (1, 3, 3, 4)),
    ("Conv3D(2, 2, use_bias=False, activation=LeakyReLU(0.1))", (1, 3, 2, 3, 2)),
    *(
        (
            f"Conv1DTranspose(2, {kernel}, strides={stride}, padding='{padding}', output_padding={extra})",
            (1, 3, 1),
        )
        for kernel, stride in [(3, 2), (4, 2), (2, 3), (1, 3)]
        for padding in ["valid", "same"]
        for extra in [None, 0, 1]
    ),
    (f"Conv2DTranspose(2, (3, 2), padding='same', dilation_rate=2, {FIRST})", (1, 3, 3, 2)),
    ("DepthwiseConv2D(2, depth_multiplier=2, padding='same')", (1, 3, 2, 3)),
    (f"DepthwiseConv1D(3, strides=2, {FIRST})", (1, 2, 7)),
    ("SeparableConv2D(3, 2, depth_multiplier=2, activation='tanh')", (1, 3, 3, 2)),
    ("SeparableConv1D(2, 3, padding='same', dilation_rate=2)", (1, 4, 2)),
    ("MaxPooling1D(3, strides=2, padding='same')", (1, 6, 2)),
    (f"AveragePooling3D(2, {FIRST})", (1, 1, 2, 5, 2)),
    ("GlobalAveragePooling2D()", (2, 2, 3, 2)),
    ("GlobalMaxPooling1D(keepdims=True)", (2, 3, 2)),
    (f"GlobalMaxPooling2D({FIRST})", (2, 2, 3, 2)),
    ("ZeroPadding2D(((1, 0), (0, 2)))", (1, 2, 2, 2)),
    (f"ZeroPadding2D((1, 2), {FIRST})", (1, 1, 2, 2)),
    ("Cropping2D(((1, 0), (1, 1)))", (1, 3, 4, 2)),
    ("UpSampling2D((2, 3))", (1, 2, 2, 1)),
    (f"UpSampling2D(interpolation='bilinear', {FIRST})", (1, 1, 2, 3)),
    *(
        (layer, (2, 3, 2))
        for layer in [
            *("BatchNormalization()", "BatchNormalization(axis=1, scale=False)", "LayerNormalization()"),
            *("LayerNormalization(axis=(1, 2), center=False)", "ZeroPadding1D((2, 1))", "UpSampling1D(3)"),
            *("Reshape((-1, 1, 3))", "Permute((2, 1))", "Dropout(0.5)\nSpatialDropout1D(0.1)\nFlatten()"),
            *(
                "ReLU()",
                "ReLU(2.0, 0.1, 0.5)",
                "ReLU(max_value=6)",
                "LeakyReLU()",
                "ELU(0.5)",
                "Softmax(axis=1)",
            ),
            *("PReLU()", "PReLU(shared_axes=[1])", "Rescaling(1./255, -1)"),
            *("LSTM(3)", "LSTM(2, return_sequences=True, go_backwards=True)"),
            "LSTM(2, activation='relu', recurrent_activation='hard_sigmoid', use_bias=False)",
        ]
    ),
    *(
        (f"Activation('{name}')", (2, 6))
        for name in [
            *("celu", "elu", "exponential", "gelu", "hard_sigmoid", "hard_silu", "hard_tanh", "leaky_relu"),
            *(
                "linear",
                "log_sigmoid",
                "log_softmax",
                "mish",
                "relu6",
                "selu",
                "softplus",
                "softsign",
                "swish",
            ),
        ]
    ),
    ("ConvLSTM2D(2, 2)", (2, 3, 4, 3, 1)),
    (f"ConvLSTM2D(1, 3, strides=2, padding='same', return_sequences=True, {FIRST})", (1, 3, 2, 4, 3)),
    ("ConvLSTM1D(2, 2, dilation_rate=2, go_backwards=True)", (1, 3, 5, 2)),
]

random = np.random.default_rng(0)


def draw(shape, name=""):
    """A variance is positive, and an input wide enough to reach every part of an activation."""
    low, high = (1, 17) if "var" in name else (-6, 7) if name else (-60, 61)
    return (random.integers(low, high, tuple(shape)) / 8).astype(np.float32)


def flat(array):
    return [float(f"{value:.7g}") for value in np.asarray(array).ravel()]


def case(dialect, text, x, y, weights, **facts):
    stored = {name: {"shape": list(value.shape), "values": flat(value)} for name, value in weights.items()}
    shapes = {"input": list(x.shape), "output": list(y.shape)}
    return {
        "dialect": dialect,
        "layers": text,
        **shapes,
        **facts,
        "x": flat(x),
        "y": flat(y),
        "weights": stored,
    }


def torch_case(text, shape):
    model = torch.nn.Sequential(*(eval(line, dict(vars(torch.nn))) for line in text.splitlines())).eval()
    x = torch.from_numpy(draw(shape))
    model(x)
    weights = {name: draw(value.shape, name) for name, value in model.state_dict().items() if value.ndim}
    model.load_state_dict({name: torch.from_numpy(value) for name, value in weights.items()}, strict=False)
    y = model(x)
    counts = {"params": sum(parameter.numel() for parameter in model.parameters())}
    # torchinfo 1.8 takes the first axis for a batch, and counts only one row of a Linear for each sample.
    if len(shape) > 2 and not text.startswith(("PReLU", "Linear")):
        counts["mult_adds"] = torchinfo.summary(model, input_data=x, verbose=0).total_mult_adds
    y = (y[0] if isinstance(y, tuple) else y).detach()
    return case("torch", text, x, y, weights, printed=str(model), **counts)


def keras_case(text, shape):
    layers = [eval(line, dict(vars(keras.layers))) for line in text.splitlines()]
    model = keras.Sequential([keras.Input(shape[1:]), *layers])
    weights = {}
    for index, layer in enumerate(layers):
        for weight in layer.weights:
            weights[f"{index}.{weight.name}"] = value = draw(weight.shape, weight.name)
            weight.assign(value)
    x = draw(shape)
    return case("keras", text, x, model(x).detach(), weights, params=model.count_params())


def write(name, rows):
    lines = (json.dumps(row, separators=(",", ":")) + "\n" for row in rows)
    (Path(__file__).parent / "cases" / name).write_text("".join(lines))


if __name__ == "__main__":
    write("torch_layers.jsonl", [torch_case(*row) for row in TORCH])
    write("keras_layers.jsonl", [keras_case(*row) for row in KERAS])
