"""A module as a network that runs, for `convolt.load`. It is exported once for each set of input shapes."""

from __future__ import annotations

import copy
import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from convolt import _core
from convolt._arrays import host_array
from convolt._core import InputError
from convolt.torch import _rules
from convolt.torch._aten import AtenGraph, first_line, is_random, name_of, to_aten, value_of
from convolt.torch._trace import input_names

_HINT = 'torch.compile(model, backend="convolt") leaves such parts to PyTorch'


def _tensors_of(module: nn.Module) -> list[Tensor]:
    held = [value for each in module.modules() for value in vars(each).values() if isinstance(value, Tensor)]
    return [*module.parameters(), *module.buffers(), *held]


def _copy_with(module: nn.Module, tensors: Mapping[int, Tensor]) -> nn.Module:
    """`tensors` stand for the module's own, by their ids."""
    return copy.deepcopy(module, dict(tensors))


def snapshot(module: nn.Module) -> nn.Module:
    """A copy in evaluation mode, in float32 and on the CPU, which nothing else can change."""
    module = getattr(module, "_orig_mod", module)
    input_names(module, None)

    def copied(tensor: Tensor) -> Tensor:
        if nn.parameter.is_lazy(tensor) or tensor.is_meta:
            raise InputError(f"{type(module).__name__} has a lazy or meta tensor, with no values to load")
        values = tensor.detach().to("cpu", torch.float32 if tensor.is_floating_point() else None, copy=True)
        return nn.Parameter(values, requires_grad=False) if isinstance(tensor, nn.Parameter) else values

    with torch.inference_mode(False):
        return _copy_with(module, {id(each): copied(each) for each in _tensors_of(module)}).eval()


def weights_of(module: nn.Module) -> dict[str, Tensor]:
    named = (*module.named_parameters(), *module.named_buffers())
    return {name: tensor for name, tensor in named if tensor.is_floating_point()}


def _export(module: nn.Module, shapes: Sequence[Sequence[Any]]) -> AtenGraph:
    """Its inputs are the module's, and then its weights."""
    if not all(isinstance(size, int) for shape in shapes for size in shape):
        raise InputError("a module runs only on shapes of numbers")
    weights = [*weights_of(module).values()]

    def call(*tensors: Tensor) -> Any:
        # A forward may keep what it computes, so it gets a copy.
        traced = dict(zip(map(id, weights), tensors[len(shapes) :], strict=True))
        return _copy_with(module, {id(each): each for each in _tensors_of(module)} | traced)(
            *tensors[: len(shapes)]
        )

    try:
        with torch._C._DisableAutocast():
            return to_aten(
                call, [*(torch.empty(shape, dtype=torch.float32, device="cpu") for shape in shapes), *weights]
            )
    except Exception as error:
        sizes = ", ".join("x".join(map(str, shape)) for shape in shapes)
        raise InputError(
            f"PyTorch cannot export {type(module).__name__} for {sizes}: {first_line(error)}"
        ) from error


def _sort(graph: AtenGraph, inputs: Sequence[fx.Node]) -> tuple[list[fx.Node], set[fx.Node]]:
    """The nodes that convolt computes, and those that it takes as constants from PyTorch."""
    varying, lacking = set(inputs), set(graph.constants)
    calls = [node for node in graph.module.graph.nodes if node.op not in ("placeholder", "output")]
    for node in calls:
        if node.target is operator.getitem:
            objection = "it has no value" * (node.all_input_nodes[0] in lacking)
        else:
            objection = _rules.objection_to(node)
        if varying.intersection(_rules.operands_of(node)) or is_random(node):
            varying.add(node)
            if objection:
                raise InputError(f"{name_of(node)} cannot run: {objection}; {_HINT}")
        elif objection:
            lacking.add(node)
    needed = {each for each in graph.outputs if isinstance(each, fx.Node)}
    for node in reversed(calls):
        if node in needed and node not in lacking:
            needed.update(_rules.operands_of(node))
    return [node for node in calls if node in needed and node not in lacking], needed & lacking


def _computed(node: fx.Node, known: dict[fx.Node, Any]) -> Any:
    if node not in known:
        operands = _rules.operands_of(node)

        def value(each: fx.Node) -> Any:
            like = value_of(each)
            return _computed(each, known) if each in operands else torch.empty(like.shape, dtype=like.dtype)

        args, kwargs = fx.map_arg((node.args, node.kwargs), value)
        assert callable(node.target)
        known[node] = node.target(*args, **kwargs)
    return known[node]


def _trace(
    module: nn.Module, builder: _core.Builder, inputs: list[_core.Tensor]
) -> list[tuple[str, _core.Tensor]]:
    graph = _export(module, [each.shape for each in inputs])
    given = graph.inputs[: len(inputs)]
    held = dict(zip(graph.inputs[len(inputs) :], weights_of(module).items(), strict=True))
    if changed := [held[node][0] for node in graph.updates if node in held]:
        raise InputError(f"{type(module).__name__}.forward changes {changed[0]}; {_HINT}")
    nodes, constants = _sort(graph, given)
    known = graph.constants | {node: tensor for node, (_, tensor) in held.items()}
    twins: dict[fx.Node, Any] = dict(zip(given, inputs, strict=True))
    twins |= {node: _core.Tensor(name, tensor.shape, True) for node, (name, tensor) in held.items()}
    twins |= {node: builder.constant(host_array(_computed(node, known))) for node in constants}
    _rules.build(builder, nodes, twins, given, "f32")
    outputs = [twins[each] for each in graph.outputs if isinstance(each, fx.Node)]
    if not outputs:
        raise InputError(f"{type(module).__name__}.forward gives no tensor")
    return [(f"output.{index}", twin) for index, twin in enumerate(outputs)]


def network_of(module: nn.Module) -> _core.Network:
    return _core.define_network(input_names(module, None), functools.partial(_trace, module))
