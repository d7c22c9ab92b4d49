"""The functions of `torch.nn.functional`, with its arguments.

An eager call on plain tensors goes straight to C++. Any other goes through the operators, so that
PyTorch's dispatcher first unwraps its tensors and gives lazy ones their values.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import (
    _are_functorch_transforms_active,
    _is_any_autocast_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.nn import Parameter

from convolt._arrays import is_lazy, refuse_tangents
from convolt._core import InputError
from convolt._functions import PerAxis, divisor_of, padding_of, per_axis, whole_number
from convolt.torch import _onnx, _operators
from convolt.torch._calls import Call, WithoutGradients, find_call, prepare_conv, prepare_pool

OutputSize = int | Sequence[int | None] | None

_PLAIN = frozenset((Tensor, Parameter, type(None)))
FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_NO_INDICES = "return_indices is not supported; use torch.nn.functional's pool for it"


def _is_eager(x: Tensor, w: Tensor | None, bias: Tensor | None) -> bool:
    if is_compiling():
        return False
    if forward_ad._current_level >= 0:
        refuse_tangents((x, w, bias))
    if type(x) not in _PLAIN or type(w) not in _PLAIN or type(bias) not in _PLAIN:
        return False
    if is_lazy(x) or (w is not None and is_lazy(w)) or (bias is not None and is_lazy(bias)):
        return False
    return not (
        x.is_meta or _len_torch_dispatch_stack() or _is_tracing() or _are_functorch_transforms_active()
    )


def _run(call: Call, x: Tensor, w: Tensor | None, bias: Tensor | None) -> Tensor:
    if torch.is_grad_enabled() and torch._C._any_requires_grad(x, w, bias):
        return WithoutGradients.apply(call, x, w, bias)  # type: ignore[no-any-return, no-untyped-call]
    return call.run(x, w, bias)


def _each(name: str, value: Any, rank: int) -> list[int]:
    values = per_axis(name, value)
    if len(values) not in (1, rank):
        raise InputError(f"{name} must have one value, or {rank}, and is {value!r}")
    return values * rank if len(values) == 1 else values


def _check_unbatched(x: Tensor, rank: int) -> None:
    if not isinstance(x, Tensor):
        raise InputError(f"the input must be a tensor, not a {type(x).__name__}")
    if x.dim() != rank + 1:
        raise InputError(
            f"a {rank}D layer takes {rank + 2} axes, or {rank + 1} with no batch, not {list(x.shape)}"
        )


def _autocast(x: Tensor, *others: Any) -> list[Any]:
    device = x.device.type
    if device == "meta" or not torch.is_autocast_enabled(device):
        return [x, *others]
    dtype = torch.get_autocast_dtype(device)
    return [t.to(dtype=dtype) if t is not None and t.dtype in FLOATS else t for t in (x, *others)]


def _conv_options(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    rank, stride, padding, dilation, groups, output_padding, tf32 = arguments
    pads, same = padding_of(padding)
    return (
        _each("stride", stride, rank),
        _each("padding", pads, rank),
        _each("dilation", dilation, rank),
        whole_number("groups", groups),
        same,
        output_padding is not None,
        _each("output_padding", output_padding or 0, rank),
        bool(tf32),
    )


def _prepare_conv(x: Tensor, w: Tensor, arguments: tuple[Any, ...]) -> Call:
    return prepare_conv(x, w, _conv_options(arguments))


def _convolve(x: Tensor, w: Tensor, bias: Tensor | None, arguments: tuple[Any, ...]) -> Tensor:
    if not isinstance(x, Tensor) or x.ndim != arguments[0] + 2:
        _check_unbatched(x, arguments[0])
        return _convolve(x.unsqueeze(0), w, bias, arguments).squeeze(0)
    if _is_any_autocast_enabled():
        x, w, bias = _autocast(x, w, bias)
    if _is_eager(x, w, bias):
        return _run(find_call(x, w, arguments, _prepare_conv), x, w, bias)
    operator = _onnx.conv if torch.onnx.is_in_onnx_export() else _operators.conv
    return operator(x, w, bias, *_conv_options(arguments))


def _pool_options(x: Tensor, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    rank, is_max, kernel, stride, padding, dilation, ceil_mode, count_include_pad, divisor, output_size = (
        arguments
    )
    if kernel is None:
        sizes = list(output_size) if isinstance(output_size, Sequence) else [output_size] * rank
        if len(sizes) != rank:
            raise InputError(f"output_size must have {rank} values, and is {output_size!r}")
        sizes = [x.shape[axis + 2] if size is None else size for axis, size in enumerate(sizes)]
        return is_max, [], [], [0], [1], False, True, 0, sizes
    return (
        is_max,
        _each("kernel_size", kernel, rank),
        _each("stride", per_axis("stride", stride) or kernel, rank),
        _each("padding", padding, rank),
        _each("dilation", dilation, rank),
        bool(ceil_mode),
        bool(count_include_pad),
        divisor_of(divisor),
        [],
    )


def _prepare_pool(x: Tensor, w: None, arguments: tuple[Any, ...]) -> Call:
    return prepare_pool(x, w, _pool_options(x, arguments))


def _pool(x: Tensor, arguments: tuple[Any, ...]) -> Tensor:
    if not isinstance(x, Tensor) or x.ndim != arguments[0] + 2:
        _check_unbatched(x, arguments[0])
        return _pool(x.unsqueeze(0), arguments).squeeze(0)
    if _is_eager(x, None, None):
        return _run(find_call(x, None, arguments, _prepare_pool), x, None, None)
    operator = _onnx.pool if torch.onnx.is_in_onnx_export() else _operators.pool
    return operator(x, *_pool_options(x, arguments))


class _Functions:
    """The functions for one number of spatial axes."""

    def __init__(self, rank: int) -> None:
        self.rank = rank

    def conv(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis | str = 0,
        dilation: PerAxis = 1,
        groups: int = 1,
        *,
        tf32: bool = False,
    ) -> Tensor:
        """As PyTorch's. `tf32` lets float32 be multiplied with a 10-bit mantissa."""
        return _convolve(input, weight, bias, (self.rank, stride, padding, dilation, groups, None, tf32))

    def conv_transpose(
        self,
        input: Tensor,
        weight: Tensor,
        bias: Tensor | None = None,
        stride: PerAxis = 1,
        padding: PerAxis = 0,
        output_padding: PerAxis = 0,
        groups: int = 1,
        dilation: PerAxis = 1,
        *,
        tf32: bool = False,
    ) -> Tensor:
        """As PyTorch's. `tf32` lets float32 be multiplied with a 10-bit mantissa."""
        return _convolve(
            input, weight, bias, (self.rank, stride, padding, dilation, groups, output_padding, tf32)
        )

    def max_pool(
        self,
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        dilation: PerAxis = 1,
        ceil_mode: bool = False,
        return_indices: bool = False,
    ) -> Tensor:
        """As PyTorch's, without indices."""
        if return_indices:
            raise InputError(_NO_INDICES)
        return _pool(
            input, (self.rank, True, kernel_size, stride, padding, dilation, ceil_mode, True, None, None)
        )

    def avg_pool(
        self,
        input: Tensor,
        kernel_size: PerAxis,
        stride: PerAxis | None = None,
        padding: PerAxis = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
        divisor_override: int | None = None,
    ) -> Tensor:
        """As PyTorch's."""
        window = (kernel_size, stride, padding, 1, ceil_mode)
        return _pool(input, (self.rank, False, *window, count_include_pad, divisor_override, None))

    def adaptive_max_pool(
        self, input: Tensor, output_size: OutputSize, return_indices: bool = False
    ) -> Tensor:
        """As PyTorch's, without indices."""
        if return_indices:
            raise InputError(_NO_INDICES)
        return _pool(input, (self.rank, True, None, None, 0, 1, False, True, None, output_size))

    def adaptive_avg_pool(self, input: Tensor, output_size: OutputSize) -> Tensor:
        """As PyTorch's."""
        return _pool(input, (self.rank, False, None, None, 0, 1, False, True, None, output_size))


BY_RANK = {rank: _Functions(rank) for rank in (1, 2, 3)}
