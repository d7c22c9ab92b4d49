"""The steps of a random graph. Each adds an operator to a value, with whatever that needs around it."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from graph_builder import Builder, UnfitError, Value
from graph_draws import (
    any_axis,
    broadcastable,
    factors,
    fresh,
    maybe,
    partner,
    positive,
    some_axes,
    stretched,
    with_rank,
)
from onnx import TensorProto, helper, numpy_helper

Step = Callable[[Builder, Value], Value]
STEPS: list[Step] = []


def step(weight: int) -> Callable[[Step], Step]:
    def register(function: Step) -> Step:
        STEPS.extend([function] * weight)
        return function

    return register


# Element by element.


@step(12)
def activation(g: Builder, x: Value) -> Value:
    plain = "Neg Abs Erf Exp Relu Relu Relu Sigmoid Tanh HardSwish Mish Softsign Softplus Identity Dropout"
    settings: dict[str, dict[str, Any]] = {kind: {} for kind in plain.split()} | {
        "HardSigmoid": {"alpha": maybe(g, 0.4), "beta": maybe(g, 0.25)},
        "LeakyRelu": {"alpha": maybe(g, 0.3, -2.0)},
        "Elu": {"alpha": maybe(g, 0.5)},
        "Celu": {"alpha": maybe(g, 2.0)},
        "Selu": {"alpha": maybe(g, 2.0), "gamma": maybe(g, 0.5)},
        "Gelu": {"approximate": maybe(g, "tanh")},
        "Clip": {"min": maybe(g, -0.5, 1.5), "max": maybe(g, 1.0, 6.0)},
    }
    kind = g.dice.choice([*plain.split(), *settings])
    return g.add(kind, x, **settings[kind])


@step(3)
def root_or_power(g: Builder, x: Value) -> Value:
    kind = g.dice.choice(["Sqrt", "Log", "Reciprocal", "Pow", "Pow"])
    if kind != "Pow":
        return g.add(kind, positive(g, x))
    if g.chance(0.5):
        return g.add(kind, x, g.constant(np.full([1] * g.dice.randint(0, 2), g.dice.choice([1.0, 2.0, 3.0]))))
    return g.add(
        kind, positive(g, x), g.constant(g.dice.choice([-0.5, 1.5])) if g.chance(0.5) else partner(g, x)
    )


@step(12)
def arithmetic(g: Builder, x: Value) -> Value:
    kind = g.dice.choice(["Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "Sum", "PRelu"])
    if kind == "Div":
        return g.add(kind, x, positive(g, partner(g, x)))
    if kind == "PRelu":
        return g.add(kind, x, fresh(g, broadcastable(g, x.shape)))
    others = g.dice.randint(0, 3) if kind in ("Max", "Min", "Sum") else 1
    operands = [x, *(partner(g, x) for _ in range(others))]
    g.dice.shuffle(operands)
    return g.add(kind, *operands)


@step(3)
def batch_norm(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 2, 3, 4, 5)
    vectors = [g.weight([x.shape[1]]) for _ in range(3)]
    variance = g.constant(g.rng.uniform(0.5, 2, x.shape[1]))
    return g.add("BatchNormalization", x, *vectors, variance, epsilon=maybe(g, 0.1))


@step(2)
def cast(g: Builder, x: Value) -> Value:
    """There and back. A value that is not exact might round either way, so it is only widened."""
    narrow = [TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.FLOAT8E4M3FN, TensorProto.FLOAT8E5M2]
    exact = x.exact and (not g.coarse or not x.varies or np.array_equal(x.array.astype(np.float16), x.array))
    to = g.dice.choice(narrow if exact else [TensorProto.FLOAT, TensorProto.DOUBLE])
    saturate = maybe(g, 0) if g.takes("Cast", "saturate") and to in narrow[2:] else None
    there = helper.make_node("Cast", ["x"], ["t"], to=to, saturate=saturate)
    if g.opset >= 15 and g.chance(0.5):
        back = helper.make_node("CastLike", ["t", "like"], ["y"])
        return g.add_nodes([there, back], {"x": x, "like": g.dice.choice(g.live)}, exact)[0]
    return g.add_nodes(
        [there, helper.make_node("Cast", ["t"], ["y"], to=TensorProto.FLOAT)], {"x": x}, exact
    )[0]


# Reductions.


@step(9)
def reduction(g: Builder, x: Value) -> Value:
    kind = "Reduce" + g.dice.choice(
        ["Sum", "Mean", "Mean", "Max", "Min", "L1", "L2", "SumSquare", "LogSum", "LogSumExp"]
    )
    axes = g.dice.choice([None, list(range(2, x.rank)) or None, *[some_axes(g, x.rank)] * 6])
    noop = maybe(g, 1) if g.takes(kind, "noop_with_empty_axes") else None
    source = positive(g, x) if kind == "ReduceLogSum" else x
    y = g.add(kind, source, axes=axes, keepdims=maybe(g, 0, 1), noop_with_empty_axes=noop)
    return g.add(g.dice.choice(["Sub", "Mul"]), x, y) if y.rank == x.rank and g.chance(0.5) else y


@step(2)
def softmax(g: Builder, x: Value) -> Value:
    return g.add(g.dice.choice(["Softmax", "LogSoftmax"]), x, axis=any_axis(g, x))


@step(4)
def normalisation(g: Builder, x: Value) -> Value:
    kind = g.dice.choice(["LayerNormalization", "InstanceNormalization", "GroupNormalization", "LRN"])
    if kind == "LRN":
        size = g.dice.choice([1, 3, 5])
        return g.add(kind, with_rank(g, x, 4), size=size, alpha=0.5, beta=maybe(g, 0.5), bias=maybe(g, 2.0))
    if kind == "LayerNormalization":
        axis = any_axis(g, x)
        bias = fresh(g, x.shape[axis:]) if g.chance(0.7) else None
        return g.add(kind, x, fresh(g, x.shape[axis:]), bias, axis=axis, epsilon=maybe(g, 0.1))
    x = with_rank(g, x, 3, 4, 5)
    groups = g.dice.choice(divisors(x.shape[1])) if kind == "GroupNormalization" else None
    affine = [fresh(g, [x.shape[1]]) for _ in range(2)]
    return g.add(kind, x, *affine, num_groups=groups, epsilon=maybe(g, 0.1))


@step(2)
def spelt_out_norm(g: Builder, x: Value) -> Value:
    """As exporters write a layer, RMS or group norm."""
    rows = g.add("Reshape", x, shape=factors(g, x.array.size, 3)) if g.chance(0.4) else x
    axes = g.dice.choice([list(range(2, rows.rank)) or [0], some_axes(g, rows.rank)])
    if g.chance(0.6):
        rows = g.add("Sub", rows, g.add("ReduceMean", rows, axes=axes))
    variance = g.add("ReduceMean", g.add("Mul", rows, rows), axes=axes)
    y = g.add("Div", rows, g.add("Sqrt", g.add("Add", variance, g.constant(0.1))))
    return g.add("Mul", g.add("Reshape", y, shape=list(x.shape)), fresh(g, broadcastable(g, x.shape)))


@step(1)
def long_rows(g: Builder, x: Value) -> Value:
    """Too long for one block, at sizes that allow only narrow vectors. A sample of the result goes on."""
    channels, sides = g.dice.choice([1, 2, 3]), [g.dice.choice([129, 131]) for _ in range(2)]
    with g.allowing(60_000):
        if g.chance(0.5):
            large = g.add("Transpose", stretched(g, x, [1, *sides, channels]), perm=[0, 3, 1, 2])
        else:
            large = stretched(g, x, [1, channels, *sides])
        y = g.dice.choice([normalisation, spelt_out_norm, reduction, long_softmax])(g, large)
        flat = g.add("Reshape", activation(g, y) if g.chance(0.5) else y, shape=[-1])
    return g.add("Gather", flat, indices=g.rng.integers(flat.array.size, size=[2, 4, 6]))


def long_softmax(g: Builder, x: Value) -> Value:
    return g.add("LogSoftmax", g.add("Flatten", x, axis=2), axis=1)


# Views and copies.


@step(6)
def reshape(g: Builder, x: Value) -> Value:
    kind = g.dice.choice(["Reshape", "Reshape", "Reshape", "Flatten", "Squeeze", "Unsqueeze"])
    if kind == "Flatten":
        return g.add(kind, x, axis=g.dice.randint(0, x.rank))
    if kind == "Unsqueeze":
        added = g.dice.randint(1, 2)
        return g.add(kind, x, axes=g.dice.sample(range(x.rank + added), added))
    if kind == "Squeeze":
        return g.add(
            kind, x, axes=[i for i, size in enumerate(x.shape) if size == 1 and g.chance(0.6)] or None
        )
    first = g.dice.randint(0, x.rank)
    last = g.dice.randint(first, x.rank)
    middle = factors(g, math.prod(x.shape[first:last]), g.dice.randint(1, 3))
    shape = [*(g.dice.choice([0, size]) for size in x.shape[:first]), *middle, *x.shape[last:]]
    if g.chance(0.5):
        shape[g.dice.randrange(len(shape))] = -1
    return g.add(kind, x, shape=shape)


@step(6)
def transpose(g: Builder, x: Value) -> Value:
    return g.add(
        "Transpose", x, perm=g.dice.sample(range(x.rank), x.rank) if x.rank and g.chance(0.9) else None
    )


@step(4)
def slice_(g: Builder, x: Value) -> Value:
    axes = some_axes(g, x.rank)
    starts, ends, steps = [], [], []
    for axis in axes:
        size = x.shape[axis]
        low = g.dice.randint(0, size // 2)
        high = g.dice.choice([size, 1000, g.dice.randint(low, size)])
        stride = g.dice.choice([1, 1, 1, 2, -1, -2]) if g.opset >= 10 else 1
        starts.append(g.dice.choice([low, low - size]) if stride > 0 else high - 1)
        ends.append(high if stride > 0 else low - size - 1)
        steps.append(stride)
    return g.add("Slice", x, starts=starts, ends=ends, axes=axes, steps=steps if g.opset >= 10 else None)


@step(2)
def split(g: Builder, x: Value) -> Value:
    axis = any_axis(g, x)
    cut = g.dice.randint(0, x.shape[axis])
    even = {"num_outputs": 2} if g.opset >= 18 else {}
    sizes = even if g.chance(0.4) else {"split": [cut, x.shape[axis] - cut]}
    first, second = g.add_several("Split", 2, x, axis=axis, **sizes)
    if g.chance(0.5):
        return g.add("Concat", activation(g, second), first, axis=axis)
    g.live.append(first)
    return second


@step(6)
def concat(g: Builder, x: Value) -> Value:
    axis = 1 if x.rank > 2 and g.chance(0.4) else any_axis(g, x)

    def rest(value: Value) -> list[int]:
        return [size for i, size in enumerate(value.shape) if i != axis % x.rank]

    alike = [x, *(value for value in g.live if value.rank == x.rank and rest(value) == rest(x))]
    parts = [
        x,
        *(g.dice.choice(alike) if g.chance(0.8) else fresh(g, x.shape) for _ in range(g.dice.randint(0, 2))),
    ]
    g.dice.shuffle(parts)
    return g.add("Concat", *parts, axis=axis)


@step(2)
def gather(g: Builder, x: Value) -> Value:
    axis = any_axis(g, x)
    shape = g.dice.choice([[], [1], [2], [5], [2, 2]])
    return g.add("Gather", x, indices=g.rng.integers(-x.shape[axis], x.shape[axis], shape), axis=axis)


@step(5)
def expand(g: Builder, x: Value) -> Value:
    if 1 not in x.shape and g.chance(0.7):
        x = g.add("Unsqueeze", x, axes=[g.dice.randint(0, x.rank)])
    sizes = [g.dice.randint(1, 4) if size == 1 else g.dice.choice([1, size]) for size in x.shape]
    y = g.add("Expand", x, shape=[2, *sizes] if g.chance(0.2) or not sizes else sizes)
    return reduction(g, y) if g.chance(0.3) else y


@step(1)
def depth_to_space(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 4)
    if x.shape[1] % 4 != 0:
        x = g.add("Conv", x, g.weight([g.dice.choice([4, 8]), x.shape[1], 1, 1], 0.5))
    return g.add("DepthToSpace", x, blocksize=2, mode=maybe(g, "CRD"))


@step(4)
def pad(g: Builder, x: Value) -> Value:
    mode = maybe(g, "constant", "edge", "reflect", "wrap" if g.opset >= 19 else "edge")
    axes = list(range(2, x.rank)) if x.rank > 2 and g.chance(0.6) else some_axes(g, x.rank)
    pads = [0] * (2 * x.rank)
    for axis in axes:
        for place in (axis % x.rank, axis % x.rank + x.rank):
            least = -1 if x.shape[axis] > 4 and g.chance(0.3) else 0
            pads[place] = g.dice.randint(
                least, 2 if mode in (None, "constant", "edge") else min(2, x.shape[axis] - 1)
            )
    value = {"constant_value" if g.opset >= 11 else "value": 1.5} if mode == "constant" else {}
    listed = axes if g.opset >= 18 and g.chance(0.3) else None
    if listed:
        pads = [pads[axis % x.rank + end] for end in (0, x.rank) for axis in listed]
    y = g.add("Pad", x, pads=pads, mode=mode, axes=listed, **value)
    return g.dice.choice([conv, pool])(g, y) if g.chance(0.3) else y


@step(4)
def resize(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 4, 4, 5)
    mode = g.dice.choice(["nearest", "linear"])
    choices = [1.0, 1.25, 1.5, 1.75, 2.0, 2.0, 3.0] + ([0.5, 0.75] if g.opset >= 10 else [])
    scales = [1.0, 1.0, *(g.dice.choice(choices) if size > 1 else 2.0 for size in x.shape[2:])]
    if g.opset < 11:
        return g.add("Upsample" if g.opset < 10 else "Resize", x, scales=scales, mode=mode)
    rules = ["half_pixel", "asymmetric", "align_corners", "pytorch_half_pixel", "half_pixel_symmetric"]
    settings = {
        "mode": mode,
        "coordinate_transformation_mode": maybe(g, *rules[: 5 if g.opset >= 19 else 4]),
        "nearest_mode": maybe(g, "floor", "ceil", "round_prefer_ceil"),
        "roi": np.zeros(0) if g.opset < 13 else None,
    }
    if g.opset >= 18 and g.chance(0.2):
        return g.add("Resize", x, scales=scales[:-3:-1], axes=[x.rank - 1, x.rank - 2], **settings)
    if g.chance(0.5):
        return g.add("Resize", x, scales=scales, **settings)
    sizes = [*x.shape[:2], *(g.dice.randint(1, 2 * size) for size in x.shape[2:])]
    return g.add("Resize", x, scales=np.zeros(0) if g.opset < 13 else None, sizes=sizes, **settings)


@step(1)
def of_nothing(g: Builder, x: Value) -> Value:
    """Something made from an empty tensor."""
    x = with_rank(g, x, 2, 3, 4)
    axis = g.dice.choice([g.dice.randrange(x.rank), x.rank - 1])
    empty = activation(g, g.add("Slice", x, starts=[0], ends=[0], axes=[axis]))
    kind = g.dice.choice(["ReduceSum", "ReduceL2", "Concat", "Pad", "MatMul"])
    if kind == "Concat":
        return g.add(kind, empty, x, empty, axis=axis)
    if kind == "Pad":
        made = g.add(kind, empty, pads=[int(place == axis) for place in range(2 * x.rank)])
    elif kind == "MatMul":
        made = g.add(kind, empty, fresh(g, [empty.shape[-1], x.shape[-1]]))
    else:
        made = g.add(kind, empty, axes=[axis])
    return g.add("Add", x, made)


# Windows and products.


def divisors(count: int) -> list[int]:
    return [each for each in range(1, count + 1) if count % each == 0]


def window(g: Builder, x: Value, dilates: bool) -> dict[str, Any]:
    kernel = [g.dice.randint(1, min(3, size + 1)) for size in x.shape[2:]]
    strides = [g.dice.choice([1, 1, 2, size]) for size in kernel]
    if g.chance(0.2):
        # No stride passes its kernel, where docs/onnx.md says that readings of SAME differ.
        strides = [min(pair) for pair in zip(strides, kernel, strict=True)]
        mode = g.dice.choice(["SAME_UPPER", "SAME_LOWER", "VALID"])
        return {"kernel_shape": kernel, "strides": strides, "auto_pad": mode}
    return {
        "kernel_shape": kernel,
        "strides": strides,
        "pads": [g.dice.randrange(size) for size in kernel * 2] if g.chance(0.6) else None,
        "dilations": [g.dice.randint(1, 2) for _ in kernel] if dilates and g.chance(0.25) else None,
    }


def window_fits(x: Value, settings: dict[str, Any]) -> bool:
    """onnxruntime rounds a negative count of windows toward zero, and so runs a window that is too long."""
    rank = x.rank - 2
    pads, dilations = settings.get("pads") or [0] * 2 * rank, settings.get("dilations") or [1] * rank
    extents = [
        (size - 1) * dilation + 1 for size, dilation in zip(settings["kernel_shape"], dilations, strict=True)
    ]
    return all(extents[i] <= x.shape[2 + i] + pads[i] + pads[rank + i] for i in range(rank))


@step(12)
def conv(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 3, 4, 4, 4, 5)
    settings = window(g, x, dilates=True)
    kernel = settings["kernel_shape"]
    groups = g.dice.choice([1, 1, g.dice.choice(divisors(x.shape[1]))])
    ins = x.shape[1] // groups
    outs = g.dice.choice([ins, ins, 1, 3, 8] if groups < 4 else [ins, 1])
    scale = (ins * math.prod(kernel)) ** -0.5
    bias = fresh(g, [outs * groups]) if g.chance(0.6) else None
    if g.chance(0.25):
        extra = [g.dice.randrange(stride) for stride in settings["strides"]]
        if "auto_pad" not in settings and g.chance(0.2):
            full = [(n - 1) * s + k for n, s, k in zip(x.shape[2:], settings["strides"], kernel, strict=True)]
            lengths = [g.dice.randint(max(1, length - 3), length) for length in full]
            settings |= {"output_shape": lengths, "pads": None, "dilations": None}
        settings["output_padding"] = extra if "auto_pad" not in settings and g.chance(0.4) else None
        return g.add(
            "ConvTranspose", x, fresh(g, [x.shape[1], outs, *kernel], scale), bias, group=groups, **settings
        )
    if not window_fits(x, settings):
        raise UnfitError
    y = g.add("Conv", x, fresh(g, [outs * groups, ins, *kernel], scale), bias, group=groups, **settings)
    for follower in (batch_norm, activation, pool):
        y = follower(g, y) if g.chance(0.2) else y
    return y


@step(6)
def pool(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 3, 4, 4, 5)
    kind = g.dice.choice(["MaxPool", "AveragePool"])
    if g.chance(0.2):
        return g.add("Global" + kind, x)
    if g.chance(0.4):
        tile = [min(2, size) for size in x.shape[2:]]
        return g.add(kind, x, kernel_shape=tile, strides=tile)
    settings = window(g, x, g.takes(kind, "dilations"))
    if not window_fits(x, settings):
        raise UnfitError
    ceil_mode = maybe(g, 1) if g.opset >= 10 else None
    counts = maybe(g, 1) if kind == "AveragePool" else None
    return g.add(kind, x, ceil_mode=ceil_mode, count_include_pad=counts, **settings)


@step(5)
def product(g: Builder, x: Value) -> Value:
    size = g.dice.choice([1, 3, 8])
    if g.chance(0.5):
        x = x if x.rank == 2 else g.add("Flatten", x, axis=min(1, x.rank))
        flip_a, flip_b = g.chance(0.2), g.chance(0.5)
        rows, depth = x.shape[::-1] if flip_a else x.shape
        b = fresh(g, [size, depth] if flip_b else [depth, size], depth**-0.5)
        c = fresh(g, broadcastable(g, [rows, size])) if g.opset < 11 or g.chance(0.7) else None
        return g.add(
            "Gemm", x, b, c, transA=flip_a, transB=flip_b, alpha=maybe(g, 0.5), beta=maybe(g, 0.0, 2.0)
        )
    x = with_rank(g, x, 1, 2, 3, 4)
    if x.rank > 1 and g.chance(0.3):
        return g.add("MatMul", x, g.add("Transpose", x, perm=[*range(x.rank - 2), x.rank - 1, x.rank - 2]))
    batch = broadcastable(g, x.shape[:-2])
    if x.rank > 1 and g.chance(0.3):
        return g.add("MatMul", fresh(g, [*g.dice.choice([[*batch, size], []]), x.shape[-2]], 0.5), x)
    return g.add("MatMul", x, fresh(g, g.dice.choice([[*batch, x.shape[-1], size], [x.shape[-1]]]), 0.5))


@step(2)
def product_of_activations(g: Builder, x: Value) -> Value:
    """Large enough for tensor cores."""
    m, k, n = (g.dice.randint(8, 12) for _ in range(3))
    batch = [g.dice.randint(1, 3) for _ in range(g.dice.randint(0, 2))]
    a = stretched(g, x, [*g.dice.choice([batch, broadcastable(g, batch)]), m, k])
    b = stretched(g, x, [*g.dice.choice([batch, broadcastable(g, batch)]), n, k])
    b = g.add("Transpose", b, perm=[*range(b.rank - 2), b.rank - 1, b.rank - 2])
    return g.add("MatMul", g.add("Softmax", a, axis=a.rank - 1) if g.chance(0.5) else a, b)


@step(1)
def lstm(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 3)
    steps, batch, features = x.shape
    if steps > 4 or features > 64:
        raise UnfitError
    direction = g.dice.choice(["forward", "reverse", "bidirectional"])
    ways, hidden = 2 if direction == "bidirectional" else 1, g.dice.randint(1, 4)
    weights = [g.weight([ways, 4 * hidden, size], size**-0.5) for size in (features, hidden)]
    optional = {
        "B": [ways, 8 * hidden],
        "initial_h": [ways, batch, hidden],
        "initial_c": [ways, batch, hidden],
    }
    given = {name: fresh(g, shape) for name, shape in optional.items() if g.chance(0.5)}
    return g.dice.choice(
        g.add_several("LSTM", 3, x, *weights, hidden_size=hidden, direction=direction, **given)
    )


# Arithmetic on shapes, which runs while planning.


def size_of(g: Builder, x: Value, axis: int) -> Value:
    if g.opset >= 15 and g.chance(0.3):
        return g.add("Squeeze", g.add("Shape", x, start=axis, end=axis + 1 or None))
    return g.add("Gather", g.add("Shape", x), indices=axis)


@step(3)
def mask(g: Builder, x: Value) -> Value:
    def condition() -> Value:
        places = g.add("Range", g.constant(0), size_of(g, x, -1), g.constant(1))
        if g.chance(0.3):
            places = g.add("Gather", places, indices=g.rng.permutation(x.shape[-1]))
        kind = g.dice.choice(["Add", "Sub", "Mul", "Div", "Mod", "Max", "Min"])
        places = g.add(kind, g.add(g.dice.choice(["Neg", "Abs"]), places), g.constant(g.dice.choice([-3, 2])))
        kind = g.dice.choice(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual"])
        return g.add(kind, places, g.constant(g.dice.randint(-2, 2)))

    kind = g.dice.choice(["And", "Or", "Not"])
    chosen = g.add(kind, *(condition() for _ in range(1 if kind == "Not" else 2)))
    if g.chance(0.3):
        return g.add("Add", x, g.add("Cast", chosen, to=TensorProto.FLOAT))
    return g.add("Where", chosen, x, partner(g, x))


@step(2)
def count(g: Builder, x: Value) -> Value:
    total = (
        g.add("Size", x) if g.chance(0.5) else g.add("ReduceProd", g.add("Shape", x), keepdims=maybe(g, 0))
    )
    root = g.add("Sqrt", g.add("Cast", total, to=TensorProto.FLOAT))
    whole = g.add(g.dice.choice(["Floor", "Ceil", "Round"]), g.add("Add", root, g.constant(0.5)))
    if g.chance(0.5):
        whole = g.add("Cast", g.add("Cast", whole, to=TensorProto.INT32), to=TensorProto.FLOAT)
    return g.add("Div", x, whole)


@step(2)
def shaped_like(g: Builder, x: Value) -> Value:
    shape = g.add("Shape", x)
    if g.chance(0.5):
        filled = g.add("ConstantOfShape", shape, value=maybe(g, numpy_helper.from_array(np.float32([1.5]))))
        return g.add("Sub", filled, x)
    if g.chance(0.5):
        return g.add("Expand", partner(g, x), shape)
    first = g.add("Unsqueeze", size_of(g, x, any_axis(g, x)), axes=[0])
    return g.add("Reshape", x, g.add("Concat", first, g.constant([-1]), axis=0))


@step(3)
def on_a_constant(g: Builder, x: Value) -> Value:
    """Any step, on a weight. Its result joins the graph if it can."""
    made = g.dice.choice([*STEPS, *[cast] * 10])(g, g.weight(x.shape))
    g.live.append(made)
    return g.add("Add", x, made) if made.shape == x.shape else x
