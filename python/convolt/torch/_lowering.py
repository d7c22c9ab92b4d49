"""An ATen graph as a function that calls engines, and PyTorch for the rest."""

from __future__ import annotations

import operator
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from torch import fx

from convolt._core import InputError, SizeHistory
from convolt.torch._aten import AtenGraph, aten, is_view, name_of, value_of
from convolt.torch._partition import Part, Partition, Stage
from convolt.torch._report import Engine, Left, Report
from convolt.torch._strides import Strides, is_dense, with_strides
from convolt.torch._subgraph import Settings, Subgraph


class Lowered(NamedTuple):
    run: Callable[..., Any]
    report: Report
    changed: tuple[int, ...] = ()
    """The arguments that it writes to."""


Histories = Mapping[int, SizeHistory] | None
"""By the number of the stage, if the graph's sizes change."""


def _is_work(node: fx.Node) -> bool:
    return node.op == "call_function" and node.target is not operator.getitem and not is_view(node)


def _engines(
    partition: Partition, settings: Settings, histories: Histories
) -> tuple[list[Stage], dict[int, Subgraph]]:
    """By the number of the stage. A part that cannot be planned goes to PyTorch."""
    while True:
        stages, engines = partition.stages(), {}
        for number, (_, part) in enumerate(stages):
            try:
                if part:
                    engines[number] = Subgraph(
                        part, settings, None if histories is None else histories[number]
                    )
            except InputError as error:
                partition.refuse(part.nodes if part else (), f"convolt cannot plan it: {error}")
                break
        else:
            return stages, engines


class _Writer:
    """Copies nodes into a new graph as they are needed."""

    def __init__(self, source: AtenGraph, count: int, positions: list[int]) -> None:
        self.graph = fx.Graph()
        self.copied: list[fx.Node] = []
        arguments = [self.graph.placeholder(f"argument_{index}") for index in range(count)]
        self.twins = {node: arguments[index] for node, index in zip(source.inputs, positions, strict=True)}
        for node, tensor in source.constants.items():
            source.module.register_buffer(node.name, tensor)
            self.twins[node] = self.graph.get_attr(node.name)

    def twin(self, node: fx.Node) -> fx.Node:
        if node not in self.twins:
            self.twins[node] = self._copy(node, self.twin)
            self.copied.append(node)
        return self.twins[node]

    def _copy(self, node: fx.Node, operand: Callable[[fx.Node], fx.Node]) -> fx.Node:
        twin = self.graph.node_copy(node, operand)
        # A tensor's strides may not be those that were traced.
        if twin.target in (aten.view.default, aten._unsafe_view.default):
            twin.target = aten.reshape.default
        return twin

    def call(self, engine: Subgraph, part: Part) -> None:
        operands = ([*map(self.twin, part.inputs)], [*map(self.twin, part.weights)])
        results = self.graph.call_function(engine.run, operands)
        for index, node in enumerate(part.outputs):
            self.twins[node] = self.graph.call_function(operator.getitem, (results, index))

    def finish(self, source: AtenGraph, strides: Sequence[Strides | None]) -> None:
        """Writes back the inputs that have changed. An output that is one of those, or its view, stays so."""
        changed = {value: self.twins[given] for given, value in source.updates.items()}

        def viewed(node: fx.Node) -> fx.Node | None:
            if node in changed or not is_view(node):
                return changed.get(node)
            base = viewed(node.all_input_nodes[0])
            return base and self._copy(node, lambda _: base)

        def output(node: fx.Node, wanted: Strides | None) -> fx.Node:
            twin = viewed(node) or self.twin(node)
            return twin if wanted is None else self.graph.call_function(with_strides, (twin, wanted))

        outputs = [
            output(each, wanted) if isinstance(each, fx.Node) else each
            for each, wanted in zip(source.outputs, strides, strict=True)
        ]
        for given, value in [
            (self.twins[given], self.twin(value)) for given, value in source.updates.items()
        ]:
            self.graph.call_function(aten.copy_.default, (given, value))
        self.graph.output(tuple(outputs))


def lower(
    graph: AtenGraph,
    count: int,
    positions: list[int],
    weights: Collection[int],
    strides: Sequence[Strides | None],
    settings: Settings,
    histories: Histories,
) -> Lowered:
    """The function takes `count` arguments. The graph's inputs stand at `positions`, and some are weights.

    `strides` are those that its outputs must have.
    """
    for node, wanted in zip(graph.outputs, strides, strict=True):
        if wanted is not None and node.op == "call_function" and not is_view(node):
            node.meta["val"] = value_of(node).new_empty_strided(value_of(node).shape, wanted)
    fixed = [node for node, index in zip(graph.inputs, positions, strict=True) if index in weights]
    partition = Partition(
        graph,
        {
            node
            for node in (*fixed, *graph.constants)
            if node not in graph.updates and is_dense(value_of(node))
        },
    )
    stages, engines = _engines(partition, settings, histories)
    writer, report = _Writer(graph, count, positions), Report()
    for number, (before, part) in enumerate(stages):
        for node in before:
            writer.twin(node)
        if part:
            writer.call(engines[number], part)
            report.engines.append(
                Engine([name_of(node) for node in part.nodes if _is_work(node)], *engines[number].launches)
            )
    writer.finish(graph, strides)
    for node in filter(_is_work, writer.copied):
        report.left.append(Left(name_of(node), partition.refused.get(node, "it depends on no input")))
    changed = tuple(
        index for node, index in zip(graph.inputs, positions, strict=True) if node in graph.updates
    )
    return Lowered(fx.GraphModule(graph.module, writer.graph).forward, report, changed)
