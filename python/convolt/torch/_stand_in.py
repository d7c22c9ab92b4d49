"""A copy of a module for a trace to change: in evaluation mode, unaccelerated, with no weights or hooks."""

from __future__ import annotations

import copy
import types
from typing import Any

import torch
from torch import Tensor, nn

from convolt.torch._accelerate import class_before_accelerate

LARGEST_CONSTANT = 1 << 20
"""Up to this many elements, a tensor that depends on no input and no parameter keeps its values."""


def without_values(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_meta else torch.empty(tensor.shape, dtype=tensor.dtype, device="meta")


def stand_in(value: Any, copies: dict[int, Any]) -> Any:
    """`copies` maps the id of each module, tensor and container to its copy. Other objects are shared."""
    if id(value) in copies:
        return copies[id(value)]
    if isinstance(value, types.MethodType) and isinstance(value.__self__, nn.Module):
        return types.MethodType(value.__func__, stand_in(value.__self__, copies))
    if type(value) is tuple:
        return tuple(stand_in(item, copies) for item in value)
    if isinstance(value, nn.Module):
        result: Any = object.__new__(class_before_accelerate(value))
    elif isinstance(value, nn.Parameter) and not nn.parameter.is_lazy(value):
        result = nn.Parameter(torch.empty(value.shape, dtype=value.dtype, device="meta"), requires_grad=False)
    elif isinstance(value, Tensor) and not nn.parameter.is_lazy(value):
        is_kept = not value.is_meta and value.numel() <= LARGEST_CONSTANT
        result = value.detach().to("cpu", copy=True) if is_kept else without_values(value.detach())
    elif isinstance(value, (list, set)) or type(value).__name__ in ("dict", "OrderedDict", "defaultdict"):
        result = copy.copy(value)
    else:
        return value
    copies[id(value)] = result
    if isinstance(value, nn.Module):
        _fill_module(result, value, copies)
    elif isinstance(value, (list, dict)):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            result[key] = stand_in(item, copies)
    return result


def _fill_module(result: nn.Module, module: nn.Module, copies: dict[int, Any]) -> None:
    state = vars(result)
    state.update({name: stand_in(value, copies) for name, value in vars(module).items()}, training=False)
    state.pop("_compiled_call_impl", None)
    for hooks in ("_forward_hooks", "_backward_hooks", "_backward_pre_hooks"):
        state[hooks].clear()
    # PyTorch's own hooks compute the weights of a normed or pruned layer.
    for key, hook in list(result._forward_pre_hooks.items()):
        if not type(hook).__module__.startswith("torch.nn.utils"):
            del result._forward_pre_hooks[key]
