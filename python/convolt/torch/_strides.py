"""The strides that eager PyTorch would give a graph's outputs.

Those of an export can differ, as it turns cuDNN and oneDNN off. Those of fake tensors can too, above all on
an axis of size 1, whose stride decides whether later layers see a tensor as channels-last.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._prims_common import is_non_overlapping_and_dense, make_contiguous_strides_for
from torch._subclasses import FakeTensorMode
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

Strides = tuple[int, ...]

_CHEAP = re.compile(
    r"aten::(.*(batch_norm|group_norm|pad\dd|pad_nd|view)|pad|reshape|roll|log_sigmoid.*|upsample.*)(\.\w+)?"
)


def _like(tensor: Tensor) -> Tensor:
    return torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device=tensor.device)


class _AsEager(TorchDispatchMode):
    """Asks the real kernel of each cheap operator, on uninitialised tensors, unless all are contiguous."""

    def __init__(self) -> None:
        super().__init__()
        self._known: dict[Hashable, Strides] = {}

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        leaves = tree_leaves((args, kwargs))
        tensors = [each for each in leaves if isinstance(each, Tensor)]
        if (
            not (torch.Tag.pointwise in func.tags or _CHEAP.fullmatch(func.name()))
            or func._schema.is_mutable
            or not all(each.is_floating_point() for each in tensors)
            or all(each.stride() == make_contiguous_strides_for(each.shape) for each in tensors)
        ):
            return result
        key = (func, *((each.shape, each.stride()) if isinstance(each, Tensor) else each for each in leaves))
        if key not in self._known:
            with _disable_current_modes():
                real, named = tree_map_only(Tensor, _like, (args, kwargs))
                self._known[key] = tree_leaves(func(*real, **named))[0].stride()
        first, *rest = tree_leaves(result)
        if not isinstance(first, Tensor) or first.stride() == self._known[key]:
            return result
        mended = first.as_strided(first.shape, self._known[key])
        return (mended, *rest) if rest else mended


def eager_strides(function: Callable[..., Any], examples: Sequence[Tensor]) -> list[Strides | None]:
    """None for an output that is not a dense tensor."""
    with torch.inference_mode(False), torch.no_grad(), FakeTensorMode(allow_non_fake_inputs=True), _AsEager():
        outputs = function(*map(_like, examples))
        return [each.stride() if isinstance(each, Tensor) and is_dense(each) else None for each in outputs]


def is_dense(tensor: Tensor) -> bool:
    return bool(is_non_overlapping_and_dense(tensor))


def with_strides(tensor: Tensor, strides: Strides) -> Tensor:
    """It copies only if the elements must move."""
    if tensor.stride() == strides:
        return tensor
    if all(n == 1 or a == b for n, a, b in zip(tensor.shape, tensor.stride(), strides, strict=True)):
        return tensor.as_strided(tensor.shape, strides)
    return tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
