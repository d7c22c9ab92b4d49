"""Steps of several operators, in the arrangements that the planner rewrites."""

import math

import numpy as np
from graph_blocks import convolved
from graph_builder import Builder, UnfitError, Value
from graph_draws import stretched, with_rank
from graph_steps import activation, batch_norm, conv, normalisation, step


def repeated(g: Builder, x: Value, factors: list[int]) -> Value:
    """Nearest upsampling of the spatial axes, in one of the ways that exporters spell it."""
    how = g.dice.choice(["Resize", "Resize", "Gather", "Expand"])
    if how == "Resize":
        roi = np.zeros(0) if g.opset in (11, 12) else None
        scales = [1.0, 1.0, *map(float, factors)]
        return g.add("Upsample" if g.opset < 10 else how, x, scales=scales, roi=roi)
    for axis, factor in enumerate(factors, 2):
        before, size, after = x.shape[:axis], x.shape[axis], x.shape[axis + 1 :]
        if how == "Gather":
            x = g.add(how, x, indices=np.arange(size * factor) // factor, axis=axis)
        else:
            rows = g.add("Reshape", x, shape=[-1, 1, math.prod(after)])
            x = g.add("Reshape", g.add(how, rows, shape=[1, factor, 1]), shape=[*before, -1, *after])
    return x


@step(3)
def upsampled_conv(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 3, 4, 4, 5)
    joins = g.chance(0.3)
    with g.allowing(20_000):
        y = repeated(
            g, convolved(g, x, 48) if joins else x, [g.dice.choice([1, 2, 2, 3]) for _ in x.shape[2:]]
        )
        if joins:
            parts = [y, convolved(g, y, 1)]
            y = g.add("Concat", *parts[:: g.dice.choice([1, -1])], axis=1)
    if g.chance(0.3) and not joins:
        y = activation(g, y)
    return conv(g, y) if g.chance(0.3) else convolved(g, y, 2, 3)


@step(1)
def normed_between_convs(g: Builder, x: Value) -> Value:
    """With rows long enough for the convolutions to take the norm in. A sample of the result goes on."""
    with g.allowing(60_000):
        large = stretched(g, x, [1, 8, 50, g.dice.choice([48, 51])])
        y = convolved(g, large, 16, g.dice.choice([1, 3]))
        affine = [g.weight([16]) for _ in range(2)]
        y = activation(g, g.add("InstanceNormalization", y, *affine, epsilon=0.1))
        flat = g.add("Reshape", convolved(g, y, 8, g.dice.choice([1, 2])), shape=[-1])
    return g.add("Gather", flat, indices=g.rng.integers(flat.array.size, size=[2, 4, 6]))


@step(1)
def split_and_joined(g: Builder, x: Value) -> Value:
    y = convolved(g, with_rank(g, x, 3, 4), 4)
    first, second = g.add_several("Split", 2, y, axis=1, split=[1, 3])
    return g.add("Concat", first, second, convolved(g, second, 2), axis=1)


@step(1)
def joined_branches(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 3, 4)
    branches = [convolved(g, x, 2, kernel) for kernel in (1, 3)]
    joined = g.add("Concat", *branches, axis=g.dice.randrange(x.rank))
    return g.dice.choice([activation, batch_norm])(g, joined)


@step(1)
def leaky_residuals(g: Builder, x: Value) -> Value:
    y = convolved(g, with_rank(g, x, 3, 4), 4)
    for _ in range(g.dice.randint(1, 2)):
        y = g.add("Add", convolved(g, g.add("LeakyRelu", y, alpha=g.dice.choice([0.1, 0.2, 0.01])), 4, 3), y)
    return y


@step(2)
def padded_conv(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 3, 4, 5)
    y = normalisation(g, x) if g.chance(0.5) else convolved(g, x, 4)
    if y.rank < 3:
        raise UnfitError
    ends = [[0, 0, *(g.dice.randint(0, min(1, size - 1)) for size in y.shape[2:])] for _ in range(2)]
    mode = g.dice.choice(["edge", "reflect", "wrap" if g.opset >= 19 else "edge"])
    return convolved(g, g.add("Pad", y, pads=[*ends[0], *ends[1]], mode=mode), 2)


@step(1)
def sub_pixel_conv(g: Builder, x: Value) -> Value:
    y = g.add("DepthToSpace", convolved(g, with_rank(g, x, 4), 16), blocksize=2, mode="CRD")
    return convolved(g, activation(g, y), 2, 3)


@step(1)
def expectation(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 3, 4)
    return convolved(g, g.add("Softmax", x, axis=1), 1)
