"""A callable as a graph of ATen's operators, at fixed sizes, with no mutation and with its casts spelt out.

Convolutions, norms, resizings and attention stay whole. Dynamo's own graph cannot be split, since its
operations may work in place.
"""

from __future__ import annotations

import operator
import threading
import warnings
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx, nn
from torch.export.graph_signature import InputKind, OutputKind

aten = torch.ops.aten

# Exporting changes PyTorch's global tables while it runs.
_exporting = threading.RLock()


class AtenGraph(NamedTuple):
    module: fx.GraphModule
    inputs: list[fx.Node]
    constants: dict[fx.Node, Tensor]
    """The placeholders that are no inputs: tensors that the callable holds or makes from literals."""
    outputs: list[Any]
    updates: dict[fx.Node, fx.Node]
    """The new value of each input that is changed in place."""


class _Holder(nn.Module):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__()
        self.call: Callable[..., Any] = lambda *tensors: function(*tensors)

    def forward(self, *tensors: Tensor) -> Any:
        return self.call(*tensors)


def _enter_autocast(*settings: Any) -> Any:
    return torch.autocast(*settings).__enter__()  # type: ignore[no-untyped-call]


def _exit_autocast(mode: Any) -> None:
    mode.__exit__(None, None, None)


def make_exportable(module: fx.GraphModule) -> None:
    """An export records Dynamo's calls that switch autocast but does not make them, and gets wrong types."""
    for own in (_enter_autocast, _exit_autocast):
        for node in module.graph.find_nodes(op="call_function", target=getattr(torch.amp, own.__name__)):
            node.target = own
    module.recompile()


def to_aten(function: Callable[..., Any], examples: Sequence[Tensor]) -> AtenGraph:
    with _exporting, torch.no_grad(), warnings.catch_warnings():
        # They are about PyTorch's own insides.
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.export.export(_Holder(function), tuple(each.detach() for each in examples))
        program = program.run_decompositions({})
    module, signature = program.graph_module, program.graph_signature
    for node in module.graph.find_nodes(op="call_function", target=aten._assert_tensor_metadata.default):
        module.graph.erase_node(node)
    module.graph.eliminate_dead_code()

    inputs, constants = [], {}
    for node, spec in zip(module.graph.find_nodes(op="placeholder"), signature.input_specs, strict=True):
        if spec.kind == InputKind.USER_INPUT:
            inputs.append(node)
        else:
            constants[node] = (program.constants | program.state_dict)[str(spec.target)]
    by_name = {node.name: node for node in inputs}
    outputs, updates = [], {}
    results: Any = module.graph.output_node().args[0]
    for result, written in zip(results, signature.output_specs, strict=True):
        if written.kind == OutputKind.USER_OUTPUT:
            outputs.append(result)
        elif written.kind == OutputKind.USER_INPUT_MUTATION:
            updates[by_name[str(written.target)]] = result
        else:
            raise RuntimeError(f"it changes {written.target}, which is none of its inputs")
    return AtenGraph(module, inputs, constants, outputs, updates)


def value_of(node: fx.Node) -> Any:
    """A tensor with no values, or several."""
    return node.meta.get("val")


def is_view(node: fx.Node) -> bool:
    """Whether its result may share the memory of its first argument."""
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return getattr(node.target, "is_view", False) or node.target is aten._unsafe_view.default


def name_of(node: fx.Node) -> str:
    return str(getattr(node.target, "__name__", node.target)).partition(".")[0]


def is_random(node: fx.Node) -> bool:
    """Attention is tagged so for its dropout, which may be zero."""
    if node.target is aten.scaled_dot_product_attention.default:
        return any(node.args[4:5])
    return torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())


def first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__
