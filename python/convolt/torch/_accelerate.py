"""Moves a model onto convolt by giving its modules subclasses of their classes."""

from __future__ import annotations

import functools
import inspect
import types
import weakref
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import nn
from torch.nn.modules.lazy import LazyModuleMixin
from torch.nn.utils import parametrize

from convolt.torch._modules import SUBCLASSES
from convolt.torch._redirect import not_redirected, redirected

ModuleT = TypeVar("ModuleT", bound=nn.Module)

_LAYERS: dict[Any, type[nn.Module]] = {subclass.__base__: subclass for subclass in SUBCLASSES}
# PyTorch's own `forward` of these leaves its fused path when it finds any redirection.
_FUSED = (nn.MultiheadAttention, nn.TransformerEncoderLayer, nn.TransformerEncoder)

_made: weakref.WeakValueDictionary[tuple[type, bool], type] = weakref.WeakValueDictionary()


def _subclass(base: Any, tf32: bool) -> Any:
    """It has its base's name, which libraries save in configurations and look up."""
    if made := _made.get((base, tf32)):
        return made

    def reduce(self: nn.Module, protocol: int) -> Any:
        make, arguments, *state = base.__reduce_ex__(self, protocol)
        return (
            (restore, (base, tf32), *state) if arguments[:1] == (type(self),) else (make, arguments, *state)
        )

    forward = not_redirected(base.forward) if base in _FUSED else redirected(base, tf32)
    is_static = isinstance(inspect.getattr_static(base, "forward"), staticmethod)
    members = {name: getattr(base, name) for name in ("__module__", "__qualname__", "__doc__")}
    members |= {
        "forward": staticmethod(forward) if is_static else forward,
        "__reduce_ex__": reduce,
        "_convolt_base": base,
    }
    made = _made[base, tf32] = types.new_class(base.__name__, (base,), {}, lambda body: body.update(members))
    return made


def restore(base: type[nn.Module], tf32: bool) -> nn.Module:
    """An empty module for pickle to fill. Saved modules hold this function's name and arguments."""
    return object.__new__(_subclass(base, tf32))  # type: ignore[no-any-return]


def _plain(cls: Any) -> Any:
    return cls.__base__ if cls in SUBCLASSES else vars(cls).get("_convolt_base", cls)


def _changed_class(module: nn.Module, change: Callable[[Any], Any]) -> Any:
    """A parametrised module's class stays outermost, where `remove_parametrizations` expects it."""
    cls = type(module)
    if not parametrize.is_parametrized(module):
        return change(cls)
    return types.new_class(cls.__name__, (change(cls.__base__),), {}, lambda body: body.update(vars(cls)))


def class_before_accelerate(module: nn.Module) -> Any:
    return _changed_class(module, _plain)


def _accelerated_class(module: nn.Module, tf32: bool, cls: Any) -> Any:
    base = _plain(cls)
    if base in _LAYERS:
        return base if getattr(module, "return_indices", False) else _LAYERS[base]
    if isinstance(module, torch.jit.ScriptModule) or not isinstance(base.forward, types.FunctionType):
        return base
    is_foreign = not (base.forward.__module__ or "").startswith("torch.nn.")
    return _subclass(base, tf32) if is_foreign or issubclass(base, tuple(_LAYERS)) or base in _FUSED else base


def accelerate(model: ModuleT, *, tf32: bool = False) -> ModuleT:
    """Moves the convolutions and pools that the model's `forward` reaches onto convolt, and returns it.

    The model changes in place. Parameters, hooks and the state dict stay as they are.
    """
    for module in model.modules():
        module.__class__ = _changed_class(module, functools.partial(_accelerated_class, module, bool(tf32)))
        # A lazy layer changes its class in its first call.
        if isinstance(module, LazyModuleMixin) and module.cls_to_become in _LAYERS:
            vars(module).update(cls_to_become=_LAYERS[module.cls_to_become], tf32=tf32)
        elif isinstance(module, tuple(SUBCLASSES)):
            vars(module)["tf32"] = tf32
    return model
