"""The functions of `torch.nn.functional`, with its arguments.

A plain call finds its `Call` by its sizes and arguments, and goes straight to C++. Any call that PyTorch must
see (compiled, traced, with gradients or under autocast) goes through the operators.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_any_autocast_enabled, _is_tracing, _len_torch_dispatch_stack
from torch.compiler import is_compiling
from torch.nn import Parameter

from convolt._core import InputError
from convolt._functions import PerAxis, divisor_of, padding_of, per_axis
from convolt.torch import _operators

OutputSize = int | Sequence[int | None] | None

_PLAIN = frozenset((Tensor, Parameter, type(None)))
_NO_INDICES = "return_indices is not supported; use torch.nn.functional's pool for it"
_KEPT_CALLS = 4096
_calls: dict[Hashable, _operators.Call] = {}


def _is_plain(x: Tensor, w: Tensor | None = None, bias: Tensor | None = None) -> bool:
    if is_compiling() or type(x) not in _PLAIN or type(w) not in _PLAIN or type(bias) not in _PLAIN:
        return False
    if torch.is_grad_enabled() and any(
        tensor is not None and tensor.requires_grad for tensor in (x, w, bias)
    ):
        return False
    return not (x.is_meta or _len_torch_dispatch_stack() or _is_tracing() or _is_any_autocast_enabled())


def _known(key: Hashable) -> _operators.Call | None:
    try:
        return _calls.get(key)
    except TypeError:  # An argument is a list.
        return _calls.get(repr(key))


def _remember(key: Hashable, call: _operators.Call) -> _operators.Call:
    if len(_calls) >= _KEPT_CALLS:
        _calls.clear()
    try:
        _calls[key] = call
    except TypeError:
        _calls[repr(key)] = call
    return call


def _each(name: str, value: Any, rank: int) -> list[int]:
    values = per_axis(name, value)
    if len(values) not in (1, rank):
        raise InputError(f"{name} must have one value, or {rank}, and is {value!r}")
    return values * rank if len(values) == 1 else values


def _is_batched(x: Tensor, rank: int) -> bool:
    if not isinstance(x, Tensor):
        raise InputError(f"the input must be a tensor, not a {type(x).__name__}")
    if x.dim() not in (rank + 1, rank + 2):
        raise InputError(
            f"a {rank}D layer takes {rank + 2} axes, or {rank + 1} with no batch, not {list(x.shape)}"
        )
    return x.dim() == rank + 2


def _autocast(tensor: Any, device: str) -> Any:
    eligible = tensor is not None and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(device)) if eligible else tensor


def _convolve(x: Tensor, w: Tensor, bias: Tensor | None, arguments: tuple[Any, ...]) -> Tensor:
    """`arguments` are the rank, stride, padding, dilation, groups, output padding if transposed, and tf32."""
    plain = _is_plain(x, w, bias)
    if plain:
        key = (x.shape, x.stride(), w.shape, w.stride(), arguments)
        if call := _known(key):
            return call.run(x, w, bias)

    rank, stride, padding, dilation, groups, output_padding, tf32 = arguments
    if not _is_batched(x, rank):
        return _convolve(x.unsqueeze(0), w, bias, arguments).squeeze(0)
    pads, same = padding_of(padding)
    options = (
        _each("stride", stride, rank),
        _each("padding", pads, rank),
        _each("dilation", dilation, rank),
        groups,
        same,
        output_padding is not None,
        _each("output_padding", output_padding or 0, rank),
        bool(tf32),
    )
    if plain:
        return _remember(key, _operators.prepare_conv(x, w, options)).run(x, w, bias)
    device = x.device.type
    if device != "meta" and torch.is_autocast_enabled(device):
        x, w, bias = _autocast(x, device), _autocast(w, device), _autocast(bias, device)
    return _operators.conv(x, w, bias, *options)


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


def _pool(x: Tensor, arguments: tuple[Any, ...]) -> Tensor:
    plain = _is_plain(x)
    if plain:
        key = (x.shape, x.stride(), arguments)
        if call := _known(key):
            return call.run(x, None, None)
    if not _is_batched(x, arguments[0]):
        return _pool(x.unsqueeze(0), arguments).squeeze(0)
    options = _pool_options(x, arguments)
    if plain:
        return _remember(key, _operators.prepare_pool(x, options)).run(x, None, None)
    return _operators.pool(x, *options)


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
