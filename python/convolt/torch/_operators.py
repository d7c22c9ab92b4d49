"""The operators `convolt::conv` and `convolt::pool`, through which compilers and tracers see us.

Their tensors have a batch axis, and their lists a value for each spatial axis.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from convolt import _core
from convolt.torch._calls import NO_TRAINING, find_call, output_format, prepare_conv, prepare_pool

_CONV_SCHEMA = """(Tensor x, Tensor w, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups,
    bool same, bool transposed, int[] output_padding, bool tf32) -> Tensor"""
_POOL_SCHEMA = """(Tensor x, bool is_max, SymInt[] kernel, SymInt[] stride, int[] padding, int[] dilation,
    bool ceil_mode, bool count_include_pad, int divisor, SymInt[] output_size) -> Tensor"""


def _conv(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return find_call(x, w, options, prepare_conv).run(x, w, bias)


def _pool(x: Tensor, *options: Any) -> Tensor:
    return find_call(x, None, options, prepare_pool).run(x, None, None)


def _shaped_like(shape: Sequence[int], x: Tensor, w: Tensor | None) -> Tensor:
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=output_format(x, w))


def _fake_conv(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    """PyTorch's own rule gives the shape, as it can work with symbolic sizes."""
    stride, padding, dilation, groups, same, transposed, output_padding, _ = options
    if same:
        return _shaped_like((x.shape[0], w.shape[0], *x.shape[2:]), x, w)
    meta = [tensor.new_empty(tensor.shape, device="meta") for tensor in (x, w)]
    y = torch.convolution(
        meta[0], meta[1], None, stride, padding, dilation, transposed, output_padding, groups
    )
    return _shaped_like(y.shape, x, w)


def _fake_pool(x: Tensor, *options: Any) -> Tensor:
    _, kernel, stride, padding, dilation, ceil_mode, _, _, output_size = options
    if output_size:
        return _shaped_like((*x.shape[:2], *output_size), x, None)
    rule = getattr(functional, f"max_pool{len(kernel)}d")
    return _shaped_like(rule(x, kernel, stride, padding, dilation, ceil_mode).shape, x, None)


def _refuse_gradient(gradient: Tensor, shape: Sequence[int]) -> Tensor:
    raise _core.InputError(NO_TRAINING)


_library: Any = torch.library.Library("convolt", "DEF")  # type: ignore[no-untyped-call]


def _define(name: str, schema: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    """As `torch.library.custom_op`, whose checks would cost more than our call."""
    _library.define(
        name + " ".join(schema.split()), tags=[torch.Tag.needs_exact_strides, torch.Tag.pt2_compliant_tag]
    )
    _library.impl(name, run, "CompositeExplicitAutograd")
    torch.library.register_fake(f"convolt::{name}", fake, lib=_library)
    return getattr(torch.ops.convolt, name).default


# The refusal is itself an operator, so that compiling a backward pass works and only running one fails.
_no_gradient = _define(
    "no_gradient",
    "(Tensor gradient, SymInt[] shape) -> Tensor",
    _refuse_gradient,
    lambda gradient, shape: gradient.new_empty(shape),
)


def _remember_shapes(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.shapes = [value.shape if isinstance(value, Tensor) else None for value in inputs]


def _backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    refuse = functools.partial(_no_gradient, gradient)
    return tuple(None if shape is None else refuse(shape) for shape in ctx.shapes)


conv: Callable[..., Tensor] = _define("conv", _CONV_SCHEMA, _conv, _fake_conv)
pool: Callable[..., Tensor] = _define("pool", _POOL_SCHEMA, _pool, _fake_pool)
for _name in ("convolt::conv", "convolt::pool"):
    torch.library.register_autograd(_name, _backward, setup_context=_remember_shapes)
