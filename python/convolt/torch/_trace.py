"""A module's `forward` as a network for the planner. torch.fx records it, and no layer is ever run."""

from __future__ import annotations

import copy
import functools
import math
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import fx, nn

from convolt import _core
from convolt._core import InputError, Traced
from convolt.torch._layers import FUNCTIONS, layer_class, module_arguments
from convolt.torch._rules import Rules, Stored

_EXPORT = "export the model to ONNX and plan that"


def _size(x: Traced, dim: int | None = None) -> object:
    return x.shape if dim is None else x.shape[dim]


# At inference, and in one type, these give their input.
_UNCHANGING = {"contiguous", "clone", "detach", "to", "float", "half", "type_as", "stochastic_depth"}
_QUESTIONS: dict[str, Callable[..., Any]] = {
    "shape": lambda x: x.shape,
    "size": _size,
    "dim": lambda x: len(x.shape),
    "ndim": lambda x: len(x.shape),
    "numel": lambda x: math.prod(x.shape),
    "device": lambda x: None,
    "dtype": lambda x: None,
}


class _Recorder(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return layer_class(m) is not None or super().is_leaf_module(m, module_qualified_name)

    def create_proxy(self, kind: str, target: Any, args: Any, *rest: Any, **named: Any) -> Any:
        # An argument of `forward` that has a default takes it, unless it is the first.
        if kind == "placeholder" and args and len(self.graph.nodes) > 0:
            return args[0]
        return super().create_proxy(kind, target, args, *rest, **named)


def _record(model: nn.Module) -> fx.Graph:
    training = [module for module in model.modules() if module.training]
    try:
        for module in training:
            module.training = False
        return _Recorder().trace(model)
    except Exception as error:
        raise InputError(
            f"torch.fx cannot follow {type(model).__name__}.forward ({error}); {_EXPORT}"
        ) from error
    finally:
        for module in training:
            module.training = True


def _is_plain_python(function: Callable[..., Any], args: Sequence[Any]) -> bool:
    """Arithmetic on sizes, or the unpacking of a tuple."""
    is_pure = function.__module__ in ("_operator", "math", "builtins") or function is torch._assert
    return is_pure and not any(isinstance(arg, (Traced, Stored)) for arg in args)


def _tensors_in(value: Any, name: str) -> Iterator[tuple[str, Traced]]:
    if isinstance(value, Traced):
        yield name, value
    elif isinstance(value, (Mapping, list, tuple)):
        for key, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _tensors_in(item, f"{name}.{key}")


class _Walk:
    """One pass over the recorded graph, with shapes in place of tensors."""

    def __init__(self, model: nn.Module, tracer: _core.Tracer, trust_linear: bool) -> None:
        self.model = model
        self.tracer = tracer
        self.rules = Rules(tracer)
        self.trust_linear = trust_linear

    def outputs(self, graph: fx.Graph, inputs: Sequence[Traced]) -> list[tuple[str, Traced]]:
        values: dict[fx.Node, Any] = dict(zip(graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in graph.nodes:
            if node not in values and (node.users or node.target is not operator.getitem):
                args: Any = fx.map_arg(node.args, values.__getitem__)
                kwargs: Any = fx.map_arg(node.kwargs, values.__getitem__)
                try:
                    values[node] = self.value_of(node, list(args), dict(kwargs))
                except (TypeError, LookupError, AttributeError, ArithmeticError, AssertionError) as error:
                    raise InputError(f"the planner cannot follow {node.name} ({error}); {_EXPORT}") from error
        outputs = list(_tensors_in(values[graph.output_node()], "output"))
        if not outputs:
            raise InputError("forward gives no tensor")
        return outputs

    def value_of(self, node: fx.Node, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if node.op == "output":
            return args[0]
        if node.op == "get_attr":
            tensor = operator.attrgetter(str(node.target))(self.model)
            return Stored(str(node.target), tuple(tensor.shape), isinstance(tensor, nn.Parameter))
        if not args:
            args = [kwargs.pop(name) for name in ("input", "tensors") if name in kwargs]
        if node.op == "call_module":
            return self.module(str(node.target), *args)
        name = args.pop() if node.target is getattr else getattr(node.target, "__name__", node.target)
        if callable(node.target) and _is_plain_python(node.target, args):
            return node.target(*args, **kwargs)
        name = str(name).rstrip("_")
        return self.function(node.name, name[1:] if name in ("iadd", "isub", "imul") else name, args, kwargs)

    def module(self, name: str, x: Any, *_: Any) -> Any:
        module = self.model.get_submodule(name)
        kind = layer_class(module)
        if kind is None:
            raise InputError(f"layer {name} ({type(module).__name__}) is not one that convolt has")
        arguments = module_arguments(module, kind)
        if kind is nn.Linear and not self.trust_linear:
            arguments["in_features"] = None
        y = self.tracer.row(
            name, kind.__name__, lambda: self.rules.layer(kind.__name__, self.rules.tensor(x), **arguments)
        )
        return (y, _LastStates(self, name, module, y)) if isinstance(module, nn.LSTM) else y

    def function(self, row: str, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
        if name in _UNCHANGING or "dropout" in name:
            return args[0]
        if name in _QUESTIONS:
            return _QUESTIONS[name](*args, **kwargs)
        if name in ("chunk", "split"):
            return self.pieces(row, name, *args, **kwargs)
        if name in FUNCTIONS:
            kind, *names = FUNCTIONS[name].split()
            given = dict(zip(names, args[1:], strict=False)) | {n: kwargs[n] for n in names if n in kwargs}
            return self.tracer.row(
                row, kind, lambda: self.rules.layer(kind, self.rules.tensor(args[0]), **given)
            )
        rule = self.rules.find(name)
        if rule is None:
            raise InputError(f"the planner does not know the function {name}; {_EXPORT}")
        is_list = isinstance(args[0], (list, tuple))
        return self.tracer.row(
            row, name, lambda: rule(args[0] if is_list else self.rules.tensor(args[0]), *args[1:], **kwargs)
        )

    def pieces(self, row: str, name: str, x: Traced, parts: Any, dim: int = 0) -> list[Traced]:
        length: Any = x.shape[dim]
        if isinstance(parts, int):
            step = (length + parts - 1) // parts if name == "chunk" else parts
            count = (length + step - 1) // step if isinstance(length, int) or name == "split" else parts
            parts = [step] * (count - 1) + [length - step * (count - 1)]
        starts = [sum(parts[:i]) for i in range(len(parts))]
        return [
            self.tracer.row(f"{row}.{i}", name, functools.partial(self.rules.on_narrow, x, dim, start, size))
            for i, (start, size) in enumerate(zip(starts, parts, strict=True))
        ]


@dataclass
class _LastStates:
    """An LSTM's `(h_n, c_n)`. A plan needs only their shape and that they follow from the last step."""

    walk: _Walk
    name: str
    lstm: nn.LSTM
    sequence: Traced

    def __getitem__(self, index: int) -> Traced:
        rules, lstm = self.walk.rules, self.lstm
        time = int(lstm.batch_first and len(self.sequence.shape) == 3)

        def state() -> Traced:
            last = rules.on_getitem(self.sequence, (*[slice(None)] * time, -1, ..., slice(lstm.hidden_size)))
            return rules.on_expand(last, lstm.num_layers * (1 + lstm.bidirectional), *last.shape)

        return self.walk.tracer.row(f"{self.name}.{('h_n', 'c_n')[index]}", "State", state)


class Tracing:
    def __init__(self, model: nn.Module) -> None:
        # fx stores constants on the module that it traces, and does not stop at a root that is one layer.
        self.model = nn.Sequential(model) if layer_class(model) else copy.copy(model)
        self.graph = _record(self.model)

    def network(self, *, trust_linear: bool) -> _core.Network:
        """Unless trusted, each Linear layer takes the size that reaches it."""
        return _core.define_network(
            [node.name for node in self.graph.find_nodes(op="placeholder")],
            lambda tracer, inputs: _Walk(self.model, tracer, trust_linear).outputs(self.graph, inputs),
        )
