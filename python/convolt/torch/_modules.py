"""PyTorch's convolution and pooling modules with our `forward`.

They keep no copy of a weight: each call reads the parameter as it then is.
"""

from __future__ import annotations

from typing import Any

from torch import Tensor, nn
from torch.nn import functional

from convolt.torch._functional import BY_RANK
from convolt.torch._redirect import Forward, not_redirected


def _conv(self: Any, input: Tensor) -> Tensor:
    padding = self.padding
    if self.padding_mode != "zeros":
        input, padding = functional.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), 0
    return BY_RANK[self.rank].conv(
        input, self.weight, self.bias, self.stride, padding, self.dilation, self.groups, tf32=self.tf32
    )


def _conv_transpose(self: Any, input: Tensor, output_size: list[int] | None = None) -> Tensor:
    extra = self._output_padding(
        input, output_size, self.stride, self.padding, self.kernel_size, self.rank, self.dilation
    )
    window = (self.stride, self.padding, tuple(extra), self.groups, self.dilation)
    return BY_RANK[self.rank].conv_transpose(input, self.weight, self.bias, *window, tf32=self.tf32)


def _max_pool(self: Any, input: Tensor) -> Tensor:
    window = (self.kernel_size, self.stride, self.padding, self.dilation, self.ceil_mode)
    return BY_RANK[self.rank].max_pool(input, *window, self.return_indices)


def _avg_pool(self: Any, input: Tensor) -> Tensor:
    window = (self.kernel_size, self.stride, self.padding, self.ceil_mode, self.count_include_pad)
    return BY_RANK[self.rank].avg_pool(input, *window, getattr(self, "divisor_override", None))


def _adaptive_max_pool(self: Any, input: Tensor) -> Tensor:
    return BY_RANK[self.rank].adaptive_max_pool(input, self.output_size, self.return_indices)


def _adaptive_avg_pool(self: Any, input: Tensor) -> Tensor:
    return BY_RANK[self.rank].adaptive_avg_pool(input, self.output_size)


def _subclass(family: str, rank: int, forward: Forward) -> type[nn.Module]:
    base = getattr(nn, f"{family}{rank}d")
    members = {"forward": not_redirected(forward), "rank": rank, "tf32": False, "__module__": __name__}
    return type(f"Convolt{base.__name__}", (base,), members)


_FORWARDS: dict[str, Forward] = {
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "MaxPool": _max_pool,
    "AvgPool": _avg_pool,
    "AdaptiveMaxPool": _adaptive_max_pool,
    "AdaptiveAvgPool": _adaptive_avg_pool,
}
SUBCLASSES = [_subclass(family, rank, forward) for family, forward in _FORWARDS.items() for rank in BY_RANK]
# pickle finds a class by its name in its module.
globals().update({subclass.__name__: subclass for subclass in SUBCLASSES})
