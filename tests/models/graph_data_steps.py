"""Steps of a random graph that compare, round, index or branch."""

from typing import Any

import numpy as np
from graph_builder import Builder, UnfitError, Value
from graph_draws import any_axis, fresh, maybe, partner, positive, with_rank
from graph_steps import size_of, step
from onnx import TensorProto, helper, numpy_helper


def steady(g: Builder, x: Value) -> Value:
    """Data of the same shape that has the same bits everywhere, so that no rounding can flip a decision."""
    if x.exact and x.varies and (not g.coarse or np.array_equal(x.array.astype(np.float16), x.array)):
        return x
    if len(g.inputs) > 3:
        raise UnfitError
    return g.input(x.shape)


def decide(g: Builder, kind: str, *inputs: Value, outputs: int = 1, **attributes: Any) -> Value:
    """The last result of a node on steady values."""
    names = [f"in{i}" for i in range(len(inputs))]
    node = helper.make_node(kind, names, [f"out{i}" for i in range(outputs)], **attributes)
    return g.add_nodes([node], dict(zip(names, inputs, strict=True)), rounds=True)[-1]


@step(3)
def trigonometry(g: Builder, x: Value) -> Value:
    kind = g.dice.choice(
        ["Sin", "Cos", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Mean"]
    )
    if kind == "Mean":
        return g.add(kind, x, *(partner(g, x) for _ in range(g.dice.randint(0, 2))))
    if kind == "Acosh":
        return g.add(kind, g.add("Add", positive(g, x), g.constant(1.0)))
    if kind in ("Tan", "Asin", "Acos", "Atanh"):
        return g.add(kind, g.add("Mul", g.add("Tanh", x), g.constant(0.75)))
    return g.add(kind, x)


@step(2)
def rounding(g: Builder, x: Value) -> Value:
    kind = g.dice.choice(["Floor", "Ceil", "Round", "Sign", "Mod"])
    if kind == "Mod":
        return g.add("Add", x, decide(g, kind, steady(g, x), g.constant(g.dice.choice([0.75, -0.5])), fmod=1))
    return g.add("Add", x, decide(g, kind, steady(g, x)))


@step(3)
def condition_on_data(g: Builder, x: Value) -> Value:
    source = steady(g, x)

    def condition() -> Value:
        kind = g.dice.choice(["Equal", "Less", "LessOrEqual", "Greater", "GreaterOrEqual", "IsNaN", "IsInf"])
        if kind == "IsNaN" or kind == "IsInf":
            numerator = g.constant(0.0 if kind == "IsNaN" else 1.0)
            nodes = [
                helper.make_node("Relu", ["x"], ["part"]),
                helper.make_node("Div", ["numerator", "part"], ["ratio"]),
                helper.make_node(kind, ["ratio"], ["y"]),
            ]
            return g.add_nodes(nodes, {"x": source, "numerator": numerator}, rounds=True)[0]
        return decide(g, kind, source, g.constant(g.dice.choice(source.array.ravel())))

    kind = g.dice.choice(["And", "Or", "Xor", "Not"])
    chosen = g.add(kind, *(condition() for _ in range(1 if kind == "Not" else 2)))
    if g.chance(0.3):
        return g.add("Add", x, g.add("Cast", chosen, to=TensorProto.FLOAT))
    return g.add("Where", chosen, x, partner(g, x))


@step(5)
def select_by_data(g: Builder, x: Value) -> Value:
    axis, scores = any_axis(g, x), steady(g, x)
    length, kind = x.shape[axis], g.dice.choice(["ArgMax", "ArgMin", "TopK", "TopK"])
    if kind == "TopK":
        k = g.constant([g.dice.randint(1, length)])
        indices = decide(g, kind, scores, k, outputs=2, axis=axis, largest=maybe(g, 0))
    else:
        indices = decide(g, kind, scores, axis=axis, select_last_index=maybe(g, 1))
    if g.chance(0.5):
        scaled = g.add("Mul", indices, g.constant(4099))
        indices = g.add("Mod", g.add("Div", scaled, g.constant(g.dice.choice([7, -3]))), g.constant(length))
    kind = g.dice.choice(["GatherElements", "GatherElements", "Gather", "GatherND"])
    if kind != "GatherND":
        return g.add(kind, x, g.add("Sub", indices, g.constant(g.dice.choice([0, length]))), axis=axis)
    square = g.add("Reshape", x, shape=[length, -1])
    column = g.add("Reshape", indices, shape=[-1, 1])
    pairs = g.add("Concat", column, g.add("Mod", column, g.constant(square.shape[1])), axis=1)
    return g.add(kind, square, pairs if g.chance(0.5) else column)


def some_points(g: Builder, shape: tuple[int, ...], distinct: bool) -> Any:
    """Tuples of indices into `shape`: a grid of runs, resized axes and scattered lists, or no grid at all."""
    if g.chance(0.3):
        count = int(np.prod(shape))
        flat = g.rng.choice(count, g.dice.randint(1, count), replace=not distinct)
        return np.stack(np.unravel_index(flat, shape), -1)
    lists = []
    for size in shape:
        start, longer = g.dice.randrange(size), g.dice.randint(size, 2 * size)
        choices = [
            np.arange(size),
            np.arange(start, size) - size,
            np.arange(0, size, 2),
            g.rng.permutation(size),
        ]
        lists.append(
            g.dice.choice(
                choices if distinct else [*choices, (2 * np.arange(longer) + 1) * size // (2 * longer)]
            )
        )
    return np.stack(np.meshgrid(*lists, indexing="ij"), -1)


@step(5)
def constant_indices(g: Builder, x: Value) -> Value:
    axis = any_axis(g, x)
    kind = g.dice.choice(["GatherND", "GatherElements", "ScatterND", "ScatterElements"])
    reduction = maybe(g, "add", "max") if kind.startswith("Scatter") and g.opset >= 18 else None
    if kind.endswith("ND"):
        distinct = kind == "ScatterND" and not reduction
        indices = some_points(g, x.shape[: g.dice.randint(1, x.rank)], distinct)
        if kind == "GatherND":
            return g.add(kind, x, indices=indices)
        updates = fresh(g, indices.shape[:-1] + x.shape[indices.shape[-1] :])
        return g.add(kind, x, indices=indices, updates=updates, reduction=reduction)
    indices = np.argsort(g.rng.random(x.shape), axis)[
        tuple(slice(g.dice.randint(1, size)) for size in x.shape)
    ]
    if kind == "GatherElements":
        return g.add(kind, x, indices=indices, axis=axis)
    kind = "Scatter" if g.opset < 11 else kind
    return g.add(kind, x, indices=indices, updates=fresh(g, indices.shape), axis=axis, reduction=reduction)


@step(2)
def tile_or_fold(g: Builder, x: Value) -> Value:
    if g.chance(0.5):
        return g.add("Tile", x, repeats=[g.dice.choice([1, 1, 2, 3]) for _ in x.shape])
    return g.add("SpaceToDepth", g.add("Tile", with_rank(g, x, 4), repeats=[1, 1, 2, 2]), blocksize=2)


@step(3)
def interpolate(g: Builder, x: Value) -> Value:
    if g.chance(0.4):
        x = with_rank(g, x, 4)
        scales = [1, 1, *(g.dice.choice([1.0, 1.5, 2.0]) for _ in range(2))]
        settings = {"cubic_coeff_a": maybe(g, -0.5), "exclude_outside": maybe(g, 1)}
        return g.add("Resize", x, roi=np.float32([]), scales=np.float32(scales), mode="cubic", **settings)
    x = with_rank(g, x, 4, 4, 5)
    shape = [x.shape[0], *(g.dice.randint(1, 4) for _ in x.shape[2:]), x.rank - 2]
    return g.add(
        "GridSample",
        x,
        g.input(shape) if g.chance(0.5) else g.constant(g.rng.uniform(-1.5, 1.5, shape)),
        mode=maybe(g, "cubic" if g.opset >= 20 else "bicubic"),
        padding_mode=maybe(g, "border", "reflection"),
        align_corners=maybe(g, 1),
    )


@step(3)
def einsum(g: Builder, x: Value) -> Value:
    sizes = dict(zip("abcdez", [*x.shape, *[1] * (5 - x.rank), g.dice.randint(1, 9)], strict=True))
    own = "abcde"[: x.rank]
    terms = [
        own,
        *(
            "".join(g.dice.sample(own + "z", g.dice.randint(1, x.rank + 1)))
            for _ in range(g.dice.randint(0, 2))
        ),
    ]
    labels = sorted(set("".join(terms)))
    result = "".join(g.dice.sample(labels, g.dice.randint(0, len(labels))))
    others = [fresh(g, [sizes[label] for label in term], 0.5) for term in terms[1:]]
    return g.add("Einsum", x, *others, equation=",".join(terms) + ("->" + result if g.chance(0.8) else ""))


@step(2)
def gru_or_rnn(g: Builder, x: Value) -> Value:
    x = with_rank(g, x, 3)
    steps, batch, features = x.shape
    if steps > 4 or features > 64:
        raise UnfitError
    kind, gates = g.dice.choice([("GRU", 3), ("GRU", 3), ("RNN", 1)])
    direction = g.dice.choice(["forward", "reverse", "bidirectional"])
    ways, hidden = 2 if direction == "bidirectional" else 1, g.dice.randint(1, 4)
    weights = [g.weight([ways, gates * hidden, size], size**-0.5) for size in (features, hidden)]
    optional = {"B": [ways, 2 * gates * hidden], "initial_h": [ways, batch, hidden]}
    given: dict[str, Any] = {name: fresh(g, shape) for name, shape in optional.items() if g.chance(0.5)}
    given["linear_before_reset"] = maybe(g, 1) if kind == "GRU" else None
    return g.dice.choice(
        g.add_several(kind, 2, x, *weights, hidden_size=hidden, direction=direction, **given)
    )


def body(nodes: list[Any], inputs: dict[str, int], outputs: dict[str, int]) -> Any:
    """Ports are names with data types. A loop's count and condition are scalars."""
    ports = [
        [
            helper.make_tensor_value_info(name, to, None if to == TensorProto.FLOAT else [])
            for name, to in each.items()
        ]
        for each in (inputs, outputs)
    ]
    return helper.make_graph(nodes, "body", ports[0], ports[1])


@step(2)
def loop_with_a_branch(g: Builder, x: Value) -> Value:
    """Its branches read from the loop's body, and both define the same name."""
    real, whole, truth = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL
    then, otherwise = (
        body([helper.make_node(kind, ["state"], ["z"])], {}, {"z": real}) for kind in ("Neg", "Tanh")
    )
    nodes = [
        helper.make_node(
            "Constant", [], ["last"], value=numpy_helper.from_array(np.int64(g.dice.randint(0, 2)))
        ),
        helper.make_node("Less", ["i", "last"], ["early"]),
        helper.make_node("If", ["early"], ["next"], then_branch=then, else_branch=otherwise),
        helper.make_node("Abs", ["state"], ["each"]),
    ]
    graph = body(
        nodes, {"i": whole, "on": truth, "state": real}, {"early": truth, "next": real, "each": real}
    )
    loop = helper.make_node("Loop", ["count", "go", "x"], ["final", "stacked"], body=graph)
    inputs = {"count": size_of(g, x, any_axis(g, x)), "go": g.constant(True), "x": x}
    return g.dice.choice(g.add_nodes([loop], inputs))


@step(2)
def sequence(g: Builder, x: Value) -> Value:
    axis = any_axis(g, x)
    start = g.dice.choice([("SplitToSequence", ["x"]), ("SequenceConstruct", ["x", "x"])])
    nodes = [
        helper.make_node(
            *start,
            ["parts"],
            **({"axis": axis, "keepdims": g.dice.randint(0, 1)} if len(start[1]) == 1 else {}),
        ),
        helper.make_node("SequenceLength", ["parts"], ["length"]),
        helper.make_node("Neg", ["length"], ["first"]),
        helper.make_node("SequenceAt", ["parts", "first"], ["part"]),
        helper.make_node("SequenceEmpty", [], ["none"]),
        helper.make_node("SequenceInsert", [g.dice.choice(["parts", "parts", "none"]), "part"], ["more"]),
        helper.make_node("ConcatFromSequence", ["more"], ["y"], axis=0, new_axis=g.dice.randint(0, 1)),
    ]
    return g.add_nodes(nodes, {"x": x})[0]
