"""Sends the convolutions and pools that a `forward` calls as functions to convolt's."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch._C import _is_tracing, _pop_torch_function_stack, _push_on_torch_function_stack
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.compiler import is_compiling, is_dynamo_compiling
from torch.fx.experimental.symbolic_shapes import has_static_value
from torch.nn import Module, Parameter, functional
from torch.overrides import TorchFunctionMode, _get_current_function_mode
from torch.utils._pytree import tree_leaves

from convolt.torch._functional import BY_RANK, FLOATS

Forward = Callable[..., Any]

_CONVOLUTIONS = ("conv", "conv_transpose")
_POOLS = ("max_pool", "avg_pool", "adaptive_max_pool", "adaptive_avg_pool")
_OPERANDS = ("input", "weight", "bias")
# Any other subclass, such as a sharded or quantised tensor, has rules for PyTorch's operators alone.
_TENSORS = (Tensor, Parameter, FakeTensor, FunctionalTensor)


def _is_served(operand: Any) -> bool:
    return operand is None or (
        type(operand) in _TENSORS
        and operand.dtype in FLOATS
        and (operand.is_cuda or operand.is_cpu)
        and operand.layout == torch.strided
    )


def _is_fixed(option: Any) -> bool:
    return (
        has_static_value(option)
        if isinstance(option, (int, torch.SymInt))
        else not isinstance(option, Tensor)
    )


def _serves(operands: int, args: Any, kwargs: dict[str, Any]) -> bool:
    names = _OPERANDS[:operands]
    if not all(_is_served(each) for each in (*args[:operands], *(kwargs.get(name) for name in names))):
        return False
    if not (is_compiling() or _is_tracing()):
        return True
    # A window that was computed from sizes has to follow them, and our operators would fix it.
    options = (args[operands:], [value for name, value in kwargs.items() if name not in names])
    return all(_is_fixed(leaf) for leaf in tree_leaves(options))


class _Redirect(TorchFunctionMode):
    def __init__(self, tf32: bool) -> None:
        super().__init__()
        self.tf32 = tf32

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _OURS:
            ours, is_convolution = _OURS[func]
            if _serves(3 if is_convolution else 1, args, kwargs):
                return ours(*args, **kwargs, tf32=self.tf32) if is_convolution else ours(*args, **kwargs)
        return func(*args, **kwargs)


# A pool that returns indices arrives as another function.
_OURS = {
    getattr(space, f"{name}{rank}d"): (getattr(ours, name), name in _CONVOLUTIONS)
    for space, names in ((functional, _CONVOLUTIONS + _POOLS), (torch, ("max_pool",)))
    for name in names
    for rank, ours in BY_RANK.items()
}
_MODES = {tf32: _Redirect(tf32) for tf32 in (False, True)}


def _named_after(original: Forward, wrapper: Forward) -> Forward:
    """Dynamo limits the graphs of each code object, so each wrapper gets its own."""
    wrapper.__code__ = wrapper.__code__.replace()
    return functools.update_wrapper(wrapper, original)


def redirected(base: type[Module], tf32: bool) -> Forward:
    """The class's `forward`, as it is at each call, with our functions for PyTorch's in that thread."""
    mode = _MODES[tf32]

    def run(*args: Any, **kwargs: Any) -> Any:
        if _get_current_function_mode() is mode:  # type: ignore[no-untyped-call]
            return base.forward(*args, **kwargs)
        with mode:
            return base.forward(*args, **kwargs)

    return _named_after(base.forward, run)


def not_redirected(forward: Forward) -> Forward:
    """It runs without a caller's redirection, which would see even each read of a tensor's shape."""

    def run(*args: Any, **kwargs: Any) -> Any:
        if is_dynamo_compiling() or type(_get_current_function_mode()) is not _Redirect:  # type: ignore[no-untyped-call]
            return forward(*args, **kwargs)
        mode = _pop_torch_function_stack()
        try:
            return forward(*args, **kwargs)
        finally:
            _push_on_torch_function_stack(mode)

    return _named_after(forward, run)
