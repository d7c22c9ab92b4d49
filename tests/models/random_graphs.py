"""Seeded random ONNX graphs, with onnxruntime's outputs."""

from dataclasses import dataclass

import graph_blocks  # noqa: F401 (it registers its steps)
import graph_data_steps  # noqa: F401 (so does this)
import graph_patterns  # noqa: F401 (so does this)
import onnx
from graph_builder import MOST_AXES, Array, Builder, UnfitError
from graph_steps import STEPS


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: dict[str, Array]
    outputs: list[Array]  # By onnxruntime.
    runs_in_f16: bool


def random_case(seed: int) -> Case:
    g = Builder(seed)
    rank = g.dice.choice([1, 2, 3, 3, 4, 4, 4, 4, MOST_AXES])
    sizes = [[1, 2, 3], [1, 2, 3, 4, 8], [1, 2, 4, 5, 6], [1, 3, 4, 8], [2, 3]]
    g.live.append(g.input([g.dice.choice(choices) for choices in sizes[:rank]]))
    for _ in range(g.dice.randint(3, 10)):
        x = g.live[-1] if g.chance(0.8) else g.dice.choice(g.live)
        inputs, live = list(g.inputs), list(g.live)
        try:
            if x.array.size == 0:
                raise UnfitError
            g.live.append(g.dice.choice(STEPS)(g, x))
        except UnfitError:
            g.inputs, g.live = inputs, live
    # Ends that nothing reads are outputs, as is now and then a value that something does.
    read = {name for node in g.nodes for name in node.input}
    outputs = [v for v in dict.fromkeys(g.live) if v is g.live[-1] or v.name not in read or g.chance(0.1)]
    inputs = {value.name: value.array for value in g.inputs}
    return Case(g.model(outputs), inputs, [value.array for value in outputs], g.coarse)
