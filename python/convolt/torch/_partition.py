"""Which nodes of an ATen graph run together in which engine, and which stay with PyTorch.

The graph runs in stages: some of PyTorch's nodes, then one engine. Each node takes the first stage that has
its operands, which gives the fewest engines.
"""

from __future__ import annotations

import operator
from collections.abc import Collection, Iterable
from typing import NamedTuple

import torch
from torch import fx

from convolt.torch import _rules
from convolt.torch._aten import AtenGraph, is_random, is_view, name_of, value_of


class Part(NamedTuple):
    """What one engine computes. All lists are in the graph's order."""

    nodes: list[fx.Node]
    inputs: list[fx.Node]
    weights: list[fx.Node]
    outputs: list[fx.Node]


class Stage(NamedTuple):
    before: list[fx.Node]
    part: Part | None


def _tensors_of(node: fx.Node) -> list[torch.Tensor]:
    return [_rules.first_of(value_of(each)) for each in (node, *_rules.operands_of(node))]


class Partition:
    """`refused` has the reason for each node that PyTorch must run. More may be added, between `stages`."""

    def __init__(self, graph: AtenGraph, weights: Collection[fx.Node]) -> None:
        self._graph = graph
        self._weights = weights
        self._order = {node: index for index, node in enumerate(graph.module.graph.nodes)}
        self._calls = [node for node in self._order if node.op not in ("placeholder", "output")]
        self.refused: dict[fx.Node, str] = {}
        for node in self._calls:
            if objection := self._objection_to(node):
                self.refused[node] = objection
        self._refuse_outliers()

    def _objection_to(self, node: fx.Node) -> str:
        if node.target is operator.getitem:
            source = node.all_input_nodes[0]
            return self.refused.get(source, "convolt has no such operator" * (source.op != "call_function"))
        if name_of(node) == _rules.ATTENTION:
            return "attention is left to PyTorch's fused kernels"
        return _rules.objection_to(node)

    def refuse(self, nodes: Iterable[fx.Node], reason: str) -> None:
        for node in nodes:
            self.refused.setdefault(node, reason)
            self.refuse((user for user in node.users if user.target is operator.getitem), reason)

    def _refuse_outliers(self) -> None:
        """An engine has one device and one 16-bit type. The first convolution or pool decides."""
        nodes = [node for node in self._calls if node not in self.refused]
        tensors = [
            each for node in sorted(nodes, key=_rules.is_window, reverse=True) for each in _tensors_of(node)
        ]
        narrow = next((each.dtype for each in tensors if each.dtype != torch.float32), None)
        for node in nodes:
            if any(each.device != tensors[0].device for each in _tensors_of(node)):
                self.refuse([node], "it is on another device than the first convolution")
            elif any(each.dtype not in (narrow, torch.float32) for each in _tensors_of(node)):
                self.refuse([node], "the graph has both float16 and bfloat16")

    def _find_sources(self) -> None:
        """Views, and what is made of weights alone, are free: each side makes those that it needs.

        A node's sources are the nearest nodes above it that are not free.
        """
        self._free = set(self._weights)
        self._sources: dict[fx.Node, set[fx.Node]] = {node: set() for node in self._weights}
        for node in self._calls:
            operands = node.all_input_nodes if node in self.refused else _rules.operands_of(node)
            self._sources[node] = self._sources_among(operands)
            if node not in self.refused and (is_view(node) or not self._sources[node]):
                self._free.add(node)

    def _sources_among(self, nodes: Iterable[fx.Node]) -> set[fx.Node]:
        return {each for node in nodes for each in (self._sources[node] if node in self._free else [node])}

    def _number_stages(self) -> dict[fx.Node, int]:
        """Even numbers are PyTorch's, and odd ones an engine's."""
        numbers: dict[fx.Node, int] = {}
        last_ordered = 0
        for node in self._calls:
            if node in self._free:
                continue
            least = max((numbers.get(each, 0) for each in self._sources[node]), default=0)
            numbers[node] = least + least % 2 if node in self.refused else least | 1
            if node in self.refused and (is_random(node) or node.is_impure(impure_random=False)):
                numbers[node] = last_ordered = max(numbers[node], last_ordered)
        return numbers

    def _far_from_windows(self, numbers: dict[fx.Node, int]) -> set[fx.Node]:
        """The engines' nodes that nothing in their own engine links to a convolution or pool."""
        neighbours: dict[fx.Node, list[fx.Node]] = {node: [] for node in numbers if numbers[node] % 2}
        for node in neighbours:
            for source in self._sources[node]:
                if numbers.get(source) == numbers[node]:
                    neighbours[node].append(source)
                    neighbours[source].append(node)
        pending = [node for node in neighbours if _rules.is_window(node)]
        while pending:
            pending += neighbours.pop(pending.pop(), [])
        return set(neighbours)

    def _part(self, members: set[fx.Node], wanted: set[fx.Node]) -> Part:
        nodes, inputs, weights = set(), set(), set()
        pending = list(members)
        while pending:
            node = pending.pop()
            if node in self._weights:
                weights.add(node)
            elif node not in members and node not in self._free:
                inputs.add(node)
            elif node not in nodes:
                nodes.add(node)
                pending += _rules.operands_of(node)
        return Part(
            *(
                sorted(each, key=self._order.__getitem__)
                for each in (nodes, inputs, weights, members & wanted)
            )
        )

    def stages(self) -> list[Stage]:
        self._find_sources()
        while idle := self._far_from_windows(numbers := self._number_stages()):
            self.refuse(idle, "no convolution or pool is linked to it")
            self._find_sources()
        wanted = self._sources_among(self._graph.module.graph.output_node().all_input_nodes)
        steps: list[list[fx.Node]] = [[] for _ in range(max(numbers.values(), default=0) // 2 * 2 + 2)]
        for node, number in numbers.items():
            steps[number].append(node)
            wanted.update(each for each in self._sources[node] if numbers.get(each) != number)
        return [
            Stage(before, self._part(set(members), wanted) if members else None)
            for before, members in zip(steps[::2], steps[1::2], strict=True)
        ]
