"""The operators `convolt::conv` and `convolt::pool`, through which `torch.compile` and autograd see us.

Their tensors have a batch axis, and their lists a value for each spatial axis.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _to_dlpack as to_dlpack
from torch._prims_common import suggest_memory_format
from torch.nn import functional

from convolt import _core
from convolt._arrays import NO_GRADIENTS

_CONV_SCHEMA = """(Tensor x, Tensor w, Tensor? bias, int[] stride, int[] padding, int[] dilation, int groups,
    bool same, bool transposed, int[] output_padding, bool tf32) -> Tensor"""
_POOL_SCHEMA = """(Tensor x, bool is_max, SymInt[] kernel, SymInt[] stride, int[] padding, int[] dilation,
    bool ceil_mode, bool count_include_pad, int divisor, SymInt[] output_size) -> Tensor"""

# torch.cuda.current_stream builds an object, which costs more than the rest of a call.
_raw_stream: Callable[[int], int] = getattr(torch._C, "_cuda_getCurrentRawStream", lambda _: 0)


def stream_of(x: Tensor) -> int | None:
    """The current stream of x's GPU, or None for the CPU."""
    if x.is_cuda:
        return _raw_stream(x.get_device())
    if not x.is_cpu:
        raise _core.InputError(f"convolt runs on CUDA and on the CPU, not on {x.device}")
    return None


class Call(NamedTuple):
    """What a call's sizes and arguments come down to."""

    operation: _core.Operation
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    def run(self, x: Tensor, w: Tensor | None, bias: Tensor | None) -> Tensor:
        operation, shape, strides = self
        stream = stream_of(x)
        y = x.new_empty_strided(shape, strides)
        operation.run(
            to_dlpack(x),
            None if w is None else to_dlpack(w),
            None if bias is None else to_dlpack(bias),
            to_dlpack(y),
            stream,
        )
        return y


def _memory_format(x: Tensor, w: Tensor | None) -> torch.memory_format:
    """As in PyTorch, channels-last if the input or the weight is."""
    own = suggest_memory_format(x)
    return own if w is None or own != torch.contiguous_format else suggest_memory_format(w)


def _prepare(operation: _core.Operation, x: Tensor, w: Tensor | None) -> Call:
    shape = operation.output(_core.Spec(x.shape, "f32", "nchw"), () if w is None else w.shape).shape
    strides = torch.empty(shape, device="meta", memory_format=_memory_format(x, w)).stride()
    return Call(operation, shape, strides)


def prepare_conv(x: Tensor, w: Tensor, options: Sequence[Any]) -> Call:
    stride, padding, dilation, groups, same, transposed, output_padding, tf32 = options
    operation = _core.convolution(
        stride, padding, dilation, groups, same, transposed, output_padding, False, tf32
    )
    return _prepare(operation, x, w)


def prepare_pool(x: Tensor, options: Sequence[Any]) -> Call:
    return _prepare(_core.pooling(*options), x, None)


def _conv(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Tensor:
    return prepare_conv(x, w, options).run(x, w, bias)


def _pool(x: Tensor, *options: Any) -> Tensor:
    return prepare_pool(x, options).run(x, None, None)


def _shaped_like(shape: Sequence[int], x: Tensor, w: Tensor | None) -> Tensor:
    return torch.empty(shape, dtype=x.dtype, device=x.device, memory_format=_memory_format(x, w))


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
    raise _core.InputError(f"{NO_GRADIENTS}; train with torch.nn's own layers")


def _define(name: str, schema: str, run: Callable[..., Tensor], fake: Callable[..., Tensor]) -> Any:
    operator = torch.library.custom_op(
        f"convolt::{name}", run, mutates_args=(), schema=" ".join(schema.split())
    )
    operator.register_fake(fake)
    return operator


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
