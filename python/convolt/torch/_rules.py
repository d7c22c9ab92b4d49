"""ATen's operators as calls of the catalogue (host/import/layers/torch)."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx

from convolt import _core
from convolt._core import InputError
from convolt.torch._aten import name_of, value_of

TYPE_NAMES = {torch.float32: "f32", torch.float16: "f16", torch.bfloat16: "bf16"}

Rule = Callable[..., Any]
"""It takes a `_Call`, and then the operator's arguments."""


class _Call:
    """Calls the catalogue's functions for one node."""

    def __init__(self, builder: _core.Builder, node: fx.Node) -> None:
        self._builder = builder
        self._name = node.name
        self.result = first_of(value_of(node))

    def __call__(self, function: str, *args: Any, **kwargs: Any) -> Any:
        result = self._builder.call(function, self._name, args, kwargs, [], False)
        if result is None:
            raise InputError("convolt lacks this form of it")
        return result


def first_of(value: Any) -> Any:
    return value[0] if isinstance(value, (tuple, list)) else value


def _as(function: str, kept: int | None = None) -> Rule:
    """The arguments are the function's own. Any after the first `kept` only choose PyTorch's kernel."""
    return lambda call, *args, **kwargs: call(function, *args[:kept], **kwargs)


def _batch_norm(call: _Call, x: Any, w: Any, b: Any, mean: Any, var: Any, training: bool, *rest: Any) -> Any:
    if training and mean is not None:
        raise InputError("it updates its statistics; call eval() on the model")
    return call("batch_norm", x, mean, var, w, b, False, *rest[:2])


def _instance_norm(call: _Call, x: Any, w: Any, b: Any, mean: Any, var: Any, own: bool, *rest: Any) -> Any:
    if own and mean is not None:
        raise InputError("it updates its statistics; call eval() on the model")
    return call("instance_norm", x, mean, var, w, b, own, *rest[:2])


def _slice(call: _Call, x: Any, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Any:
    bounds = slice(*slice(start, end, step).indices(x.shape[dim]))
    return call("getitem", x, (slice(None),) * (dim % len(x.shape)) + (bounds,))


def _resize(mode: str) -> Rule:
    def rule(call: _Call, x: Any, size: Any, *rest: Any) -> Any:
        *corners, factors = rest
        return call("interpolate", x, size, factors, mode, *corners)

    return rule


def _filled(value: float | None) -> Rule:
    """With no value, that is the last argument."""
    return lambda call, *args, **_: call(
        "full", tuple(call.result.shape), args[-1] if value is None else value
    )


def _convolution(call: _Call, x: Any, w: Any, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, transposed, output_padding, groups = options
    rank = len(w.shape) - 2
    if transposed:
        return call(f"conv_transpose{rank}d", x, w, bias, stride, padding, output_padding, groups, dilation)
    return call(f"conv{rank}d", x, w, bias, stride, padding, dilation, groups)


def _own_conv(call: _Call, x: Any, w: Any, bias: Any, *options: Any) -> Any:
    stride, padding, dilation, groups, same, transposed, output_padding, _ = options
    padding = "same" if same else padding
    return _convolution(call, x, w, bias, stride, padding, dilation, transposed, output_padding, groups)


def _own_pool(call: _Call, x: Any, *options: Any) -> Any:
    is_max, kernel, stride, padding, dilation, ceil_mode, count_include_pad, divisor, output_size = options
    name = f"{'max' if is_max else 'avg'}_pool{len(x.shape) - 2}d"
    if output_size:
        return call(f"adaptive_{name}", x, output_size)
    rest = (dilation, ceil_mode) if is_max else (ceil_mode, count_include_pad, divisor or None)
    return call(name, x, kernel, stride, padding, *rest)


def _each(names: str, rule: Rule | None = None) -> dict[str, Rule]:
    """A name is an operator's, with its overload unless that is the default. '#' stands for 1, 2 and 3."""
    spelt = [name.replace("#", rank) for name in names.split() for rank in "123"]
    return {name: rule or _as(name.partition(".")[0]) for name in spelt}


_WINDOWS = {
    **_each("conv#d conv#d.padding conv_transpose1d conv_transpose#d.input"),
    **_each("max_pool#d avg_pool#d adaptive_avg_pool#d adaptive_max_pool#d"),
    "convolution": _convolution,
    "convolt::conv": _own_conv,
    "convolt::pool": _own_pool,
}

_RULES: dict[str, Rule] = {
    **_WINDOWS,
    **_each("linear matmul mm bmm addmm baddbmm einsum"),
    **_each("relu relu6 leaky_relu prelu celu selu gelu glu silu mish sigmoid tanh log_sigmoid softplus"),
    **_each("hardtanh hardsigmoid hardswish softmax.int log_softmax.int"),
    "elu": lambda call, x, alpha=1, *scales: call("elu", x, alpha, *(each for each in scales if each != 1)),
    **_each("add.Tensor sub.Tensor mul.Tensor div.Tensor add.Scalar sub.Scalar mul.Scalar div.Scalar"),
    **_each("rsub.Scalar rsub.Tensor pow.Tensor_Scalar pow.Scalar pow.Tensor_Tensor maximum minimum"),
    **_each("neg abs sqrt rsqrt exp expm1 log log1p erf sin cos square reciprocal"),
    **_each("clamp clamp.Tensor clip clamp_min clamp_max"),
    **_each("sum sum.dim_IntList mean mean.dim amax amin logsumexp max.dim min.dim"),
    **_each("var.dim var.correction std.dim std.correction"),
    "linalg_vector_norm": _as("vector_norm"),
    **_each("batch_norm native_batch_norm cudnn_batch_norm", _batch_norm),
    **_each(
        "_native_batch_norm_legit_no_training _batch_norm_no_update",
        lambda call, *args: _batch_norm(call, *args[:5], False, *args[5:]),
    ),
    "_native_batch_norm_legit.no_stats": lambda call, *args: _batch_norm(
        call, *args[:3], None, None, *args[3:]
    ),
    "instance_norm": _instance_norm,
    "group_norm": _as("group_norm", 5),
    "layer_norm": _as("layer_norm", 5),
    **_each("rms_norm _weight_norm pad pixel_shuffle pixel_unshuffle channel_shuffle"),
    **_each("upsample_nearest#d.vec", _resize("nearest")),
    **_each("_upsample_nearest_exact#d.vec", _resize("nearest-exact")),
    "upsample_linear1d.vec": _resize("linear"),
    "upsample_bilinear2d.vec": _resize("bilinear"),
    "upsample_trilinear3d.vec": _resize("trilinear"),
    "constant_pad_nd": lambda call, x, pad, value=0: call("pad", x, pad, "constant", value),
    **_each(
        "view _unsafe_view reshape squeeze squeeze.dim squeeze.dims unsqueeze",
        lambda call, x, *_: call("reshape", x, tuple(call.result.shape)),
    ),
    "expand": lambda call, x, *_, **__: call("expand", x, tuple(call.result.shape)),
    **_each("permute transpose.int t select.int split.Tensor unbind.int cat concat stack"),
    **_each("repeat repeat_interleave.self_int flip roll"),
    "split_with_sizes": _as("split"),
    "slice.Tensor": _slice,
    # `_in_types` adds what a change of type takes.
    **_each("clone alias detach type_as _to_copy", lambda call, x, *_, **__: x),
    **_each("zeros zeros_like new_zeros", _filled(0)),
    **_each("ones ones_like new_ones", _filled(1)),
    **_each("full full_like new_full", _filled(None)),
}


def _attention(call: _Call, *args: Any, enable_gqa: bool = False, **kwargs: Any) -> Any:
    if enable_gqa or any(args[4:5]):
        raise InputError("convolt has no attention with dropout or shared heads")
    return call("scaled_dot_product_attention", *args, **kwargs)


ATTENTION = "scaled_dot_product_attention"
_RULES[ATTENTION] = _attention


def _key(node: fx.Node) -> str:
    return node.target._name.removeprefix("aten::") if isinstance(node.target, torch._ops.OpOverload) else ""


def is_window(node: fx.Node) -> bool:
    return _key(node) in _WINDOWS


def operands_of(node: fx.Node) -> list[fx.Node]:
    """The nodes whose values it reads, and not only their shapes or types."""
    name = name_of(node)
    if name.endswith("_like") or name.startswith("new_"):
        return []
    return node.all_input_nodes[:1] if name == "type_as" else node.all_input_nodes


def _apply(call: _Call, node: fx.Node, operands: Mapping[fx.Node, Any]) -> Any:
    args: Any = fx.map_arg(node.args, operands.get)
    kwargs: Any = fx.map_arg(node.kwargs, operands.get)
    if node.target is operator.getitem:
        return args[0][args[1]] if isinstance(args[0], tuple) else args[0]
    return _RULES[_key(node)](call, *args, **kwargs)


def _in_types(
    call: _Call, node: fx.Node, twins: Mapping[fx.Node, Any], varying: set[fx.Node], plan: str
) -> Any:
    """Values follow PyTorch's types. Those made of weights alone stay in f32 until they are multiplied."""
    own = TYPE_NAMES[call.result.dtype]
    given = {each: TYPE_NAMES[first_of(value_of(each)).dtype] for each in operands_of(node)}
    operands = {each: twins[each] for each in given}
    for each in given:
        if own == "f32" != plan and each in varying and (given[each] != own or is_window(node)):
            operands[each] = call("_cast", operands[each], own)
    result = _apply(call, node, operands)
    narrows = any(kind != own for each, kind in given.items() if each in varying or own != plan)
    return (
        call("_cast", result, own) if own != "f32" and narrows and not isinstance(result, tuple) else result
    )


def build(
    builder: _core.Builder,
    nodes: Iterable[fx.Node],
    twins: dict[fx.Node, Any],
    inputs: Iterable[fx.Node],
    plan: str,
) -> None:
    """Adds the twin of each node, for a plan in that type. `twins` has those of the inputs and weights."""
    varying = set(inputs)
    for node in nodes:
        twins[node] = _in_types(_Call(builder, node), node, twins, varying, plan)
        if varying.intersection(operands_of(node)):
            varying.add(node)


def _objection_to_value(value: Any) -> str:
    if not isinstance(value, Tensor) or not all(isinstance(size, int) for size in value.shape):
        return "it takes or gives a number or a size that depends on data"
    if value.dtype not in TYPE_NAMES:
        return f"it takes or gives {str(value.dtype).removeprefix('torch.')}"
    if value.layout != torch.strided or value.numel() == 0:
        return "it takes or gives an empty or sparse tensor"
    return ""


def _try_alone(
    node: fx.Node, operands: Sequence[fx.Node], builder: _core.Builder, inputs: list[_core.Tensor]
) -> list[tuple[str, _core.Tensor]]:
    result = _apply(_Call(builder, node), node, dict(zip(operands, inputs, strict=True)))
    results = result if isinstance(result, tuple) else (result,)
    expected = value_of(node) if isinstance(value_of(node), (tuple, list)) else [value_of(node)]
    used = [user.args[1] for user in node.users if user.target is operator.getitem] or [0]
    for index in used:
        assert isinstance(index, int)
        if index >= len(results) or results[index].shape != tuple(expected[index].shape):
            raise InputError(f"convolt lacks its result {index}")
    return [("", results[index]) for index in used if isinstance(index, int)]


def objection_to(node: fx.Node) -> str:
    """Why convolt cannot compute a node, or nothing. A `getitem` goes where its operator does."""
    if _key(node) not in _RULES:
        return "convolt has no such operator"
    operands = operands_of(node)
    for value in (first_of(value_of(node)), *map(value_of, operands)):
        if objection := _objection_to_value(value):
            return objection
    network = _core.define_network(
        [each.name for each in operands], functools.partial(_try_alone, node, operands)
    )
    try:
        _core.require_runnable(network, [value_of(each).shape for each in operands])
    except InputError as error:
        return str(error).removeprefix(f"layer {node.name} ")
    return ""
