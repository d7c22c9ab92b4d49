"""The operators of `_operators` as PyTorch's own, which its ONNX exporters can write."""

from __future__ import annotations

from typing import Any

from torch import Tensor
from torch.nn import functional


def _function(name: str, x: Tensor) -> Any:
    return getattr(functional, f"{name}{x.dim() - 2}d")


def conv(x: Tensor, w: Tensor, bias: Tensor | None, *options: Any) -> Any:
    stride, padding, dilation, groups, same, transposed, output_padding, _ = options
    if transposed:
        return _function("conv_transpose", x)(x, w, bias, stride, padding, output_padding, groups, dilation)
    return _function("conv", x)(x, w, bias, stride, "same" if same else padding, dilation, groups)


def pool(x: Tensor, *options: Any) -> Any:
    is_max, kernel, stride, padding, dilation, ceil_mode, count_include_pad, divisor, output_size = options
    if output_size:
        return _function("adaptive_max_pool" if is_max else "adaptive_avg_pool", x)(x, output_size)
    if is_max:
        return _function("max_pool", x)(x, kernel, stride, padding, dilation, ceil_mode)
    divisors = [divisor] if divisor else []
    return _function("avg_pool", x)(x, kernel, stride, padding, ceil_mode, count_include_pad, *divisors)
