"""Steps that make the blocks of mobile networks, which the planner may run in one launch."""

from graph_builder import Builder, Value
from graph_draws import with_rank
from graph_steps import step


def convolved(
    g: Builder, x: Value, channels: int, kernel: int = 1, stride: int = 1, groups: int = 1
) -> Value:
    axes = x.rank - 2
    shape = [channels, x.shape[1] // groups, *[kernel] * axes]
    weight = g.weight(shape, (shape[1] * kernel**axes) ** -0.5)
    bias = g.weight([channels]) if g.chance(0.8) else None
    pads = [(kernel - 1) // 2] * axes + [kernel // 2] * axes
    return g.add("Conv", x, weight, bias, group=groups, strides=[stride] * axes, pads=pads)


def activated(g: Builder, x: Value) -> Value:
    kind = g.dice.choice(["Relu", "Clip", "Silu", "Identity"])
    if kind == "Silu":
        return g.add("Mul", x, g.add("Sigmoid", x))
    return g.add(kind, x, min=0.0, max=1.5) if kind == "Clip" else g.add(kind, x)


def squeezed_and_excited(g: Builder, x: Value) -> Value:
    axes = list(range(2, x.rank))
    mean = g.add("GlobalAveragePool", x) if g.chance(0.5) else g.add("ReduceMean", x, axes=axes)
    hidden = g.dice.randint(2, 6)
    if g.chance(0.7):
        scores = convolved(g, activated(g, convolved(g, mean, hidden)), x.shape[1])
    else:
        rows = g.add("MatMul", g.add("Flatten", mean), g.weight([x.shape[1], hidden], 0.3))
        rows = g.add("MatMul", activated(g, rows), g.weight([hidden, x.shape[1]], 0.5))
        scores = g.add("Reshape", rows, shape=list(mean.shape))
    return g.add("Mul", x, g.add(g.dice.choice(["Sigmoid", "HardSigmoid"]), scores))


@step(5)
def inverted_residual(g: Builder, x: Value) -> Value:
    with g.allowing(8192):
        narrow = y = convolved(g, with_rank(g, x, 3, 4), 8)
        if g.chance(0.7):
            y = activated(g, convolved(g, y, g.dice.choice([16, 24])))
        y = convolved(g, y, y.shape[1], g.dice.choice([2, 3, 5]), g.dice.choice([1, 1, 2]), y.shape[1])
        y = activated(g, y)
        if g.chance(0.15):
            g.live.append(y)
        if g.chance(0.5):
            y = squeezed_and_excited(g, y)
    y = convolved(g, y, 8)
    return g.add("Add", y, narrow) if y.shape == narrow.shape else y
