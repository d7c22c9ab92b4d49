"""Random axes, shapes and operands for the steps of a random graph."""

from collections.abc import Sequence
from typing import Any

from graph_builder import Builder, UnfitError, Value


def maybe(g: Builder, *choices: Any) -> Any:
    """One of them, or None, which leaves a setting at its default."""
    return g.dice.choice([None, *choices])


def any_axis(g: Builder, x: Value) -> int:
    if x.rank == 0:
        raise UnfitError
    return g.dice.randrange(-x.rank if g.opset >= 11 else 0, x.rank)


def some_axes(g: Builder, rank: int) -> list[int]:
    if rank == 0:
        raise UnfitError
    axes = g.dice.sample(range(rank), g.dice.randint(1, min(rank, 3)))
    return [axis - rank if g.opset >= 11 and g.chance(0.3) else axis for axis in axes]


def factors(g: Builder, count: int, rank: int) -> list[int]:
    shape = [1] * rank
    for prime in range(2, count + 1):
        while count % prime == 0:
            shape[g.dice.randrange(rank)] *= prime
            count //= prime
        if count == 1:
            break
    return shape


def with_rank(g: Builder, x: Value, *ranks: int) -> Value:
    return x if x.rank in ranks else g.add("Reshape", x, shape=factors(g, x.array.size, g.dice.choice(ranks)))


def broadcastable(g: Builder, shape: Sequence[int]) -> list[int]:
    return [size if g.chance(0.6) else 1 for size in shape[g.dice.randint(0, len(shape)) :]]


def fresh(g: Builder, shape: Sequence[int], scale: float = 1) -> Value:
    """Mostly a weight, and now and then another input."""
    return g.input(shape) if len(g.inputs) < 3 and g.chance(0.15) else g.weight(shape, scale)


def stretched(g: Builder, x: Value, shape: Sequence[int]) -> Value:
    """Elements of `x` in any shape, each moved by a little of its own."""
    picks = g.rng.integers(x.array.size, size=shape)
    return g.add("Add", g.add("Gather", g.add("Reshape", x, shape=[-1]), indices=picks), g.weight(shape, 0.5))


def partner(g: Builder, x: Value) -> Value:
    def fits(other: Value) -> bool:
        return all(a == b or 1 in (a, b) for a, b in zip(x.shape[::-1], other.shape[::-1], strict=False))

    if g.chance(0.55):
        return g.dice.choice([value for value in g.live if value is not x and fits(value)] or [x])
    return fresh(g, broadcastable(g, x.shape))


def positive(g: Builder, x: Value) -> Value:
    folded = g.add("Abs", x) if g.chance(0.5) else g.add("Mul", x, x)
    return g.add("Add", folded, g.constant(g.dice.choice([0.5, 1.0])))
