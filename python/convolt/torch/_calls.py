"""A convolution or pool from tensors to C++, with as little as possible in between."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch._C import _to_dlpack as to_dlpack
from torch._prims_common import suggest_memory_format

from convolt import _core
from convolt._arrays import NO_GRADIENTS, torch_allocator

NO_TRAINING = f"{NO_GRADIENTS}; train with torch.nn's own layers"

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
            None if stream is None else torch_allocator(x),
        )
        return y


def output_format(x: Tensor, w: Tensor | None) -> torch.memory_format:
    """As in PyTorch, channels-last if the input or the weight is."""
    own = suggest_memory_format(x)
    return own if w is None or own != torch.contiguous_format else suggest_memory_format(w)


def _prepare(operation: _core.Operation, x: Tensor, w: Tensor | None) -> Call:
    shape = operation.output(_core.Spec(x.shape, "f32", "nchw"), () if w is None else w.shape).shape
    strides = torch.empty(shape, device="meta", memory_format=output_format(x, w)).stride()
    return Call(operation, shape, strides)


def prepare_conv(x: Tensor, w: Tensor, options: Sequence[Any]) -> Call:
    stride, padding, dilation, groups, same, transposed, output_padding, tf32 = options
    operation = _core.convolution(
        stride, padding, dilation, groups, same, transposed, output_padding, False, tf32
    )
    return _prepare(operation, x, w)


def prepare_pool(x: Tensor, w: None, options: Sequence[Any]) -> Call:
    return _prepare(_core.pooling(*options), x, None)


_KEPT = 4096
_known: dict[Hashable, Call] = {}


def find_call(x: Tensor, w: Tensor | None, arguments: tuple[Any, ...], prepare: Callable[..., Call]) -> Call:
    """What `prepare` gave for these sizes and arguments, which it is asked for only once."""
    tensors = (x.shape, x.stride()) if w is None else (x.shape, x.stride(), w.shape, w.stride())
    key = (tensors, arguments, prepare)
    try:
        call = _known.get(key)
    except TypeError:
        key = (tensors, tuple([a if a.__hash__ is not None else tuple(a) for a in arguments]), prepare)
        call = _known.get(key)
    if call is None:
        if len(_known) >= _KEPT:
            _known.clear()
        call = _known[key] = prepare(x, w, arguments)
    return call


class WithoutGradients(torch.autograd.Function):
    """Leaves a node in autograd's graph, so that a backward pass fails and does not just stop here."""

    @staticmethod
    def forward(ctx: Any, call: Call, x: Tensor, w: Tensor | None, bias: Tensor | None) -> Tensor:
        return call.run(x, w, bias)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        raise _core.InputError(NO_TRAINING)
