"""PyTorch's modules and functions as the text of a layer list, which the planner already reads."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any

from torch import nn

from convolt import _core
from convolt.torch._modules import SUBCLASSES

_UNSHAPING = {"self", "args", "kwargs", "device", "dtype", "inplace", "init"}
_LSTM = ("input_size", "hidden_size", "num_layers", "bias", "batch_first", "bidirectional", "proj_size")

FUNCTIONS = {
    "relu": "ReLU",
    "relu6": "ReLU6",
    "leaky_relu": "LeakyReLU negative_slope",
    "elu": "ELU alpha",
    "celu": "CELU alpha",
    "selu": "SELU",
    "gelu": "GELU approximate",
    "silu": "SiLU",
    "mish": "Mish",
    "sigmoid": "Sigmoid",
    "log_sigmoid": "LogSigmoid",
    "tanh": "Tanh",
    "hardtanh": "Hardtanh min_val max_val",
    "hardsigmoid": "Hardsigmoid",
    "hardswish": "Hardswish",
    "softplus": "Softplus beta threshold",
    "softmax": "Softmax dim",
    "log_softmax": "LogSoftmax dim",
    "unflatten": "Unflatten dim unflattened_size",
    "pixel_shuffle": "PixelShuffle upscale_factor",
    "interpolate": "Upsample size scale_factor mode align_corners recompute_scale_factor",
} | {
    f"{function}{rank}d": layer.replace("#", str(rank))
    for rank in (1, 2, 3)
    for function, layer in {
        "max_pool": "MaxPool#d kernel_size stride padding dilation ceil_mode return_indices",
        "avg_pool": "AvgPool#d kernel_size stride padding ceil_mode count_include_pad divisor_override",
        "adaptive_max_pool": "AdaptiveMaxPool#d output_size return_indices",
        "adaptive_avg_pool": "AdaptiveAvgPool#d output_size",
    }.items()
}
"""A function's layer, then the layer's names for the arguments after the input, in the function's order."""


def layer_text(kind: str, arguments: Mapping[str, Any]) -> str:
    def literal(value: Any) -> str:
        if isinstance(value, (list, tuple)):
            return f"[{', '.join(map(literal, value))}]"
        # NumPy's numbers have their type in their repr.
        return repr(value) if isinstance(value, str) else str(value)

    return f"{kind}({', '.join(f'{name}={literal(value)}' for name, value in arguments.items())})"


def layer_class(module: nn.Module) -> type[nn.Module] | None:
    """The class that the planner knows the module by, if the module computes just what that class does."""
    own: Any = type(module).__mro__[1] if type(module) in SUBCLASSES else type(module)
    bases: tuple[type[Any], ...] = own.__mro__
    for base in bases:
        is_known = _core.is_layer_name(base.__name__) and vars(nn).get(base.__name__) == base
        if is_known and issubclass(base, nn.Module) and base.forward is own.forward:
            return base
    return None


def module_arguments(module: nn.Module, kind: type[nn.Module]) -> dict[str, Any]:
    """From its attributes, since `repr` leaves some out."""
    names = [*_LSTM] if kind is nn.LSTM else [*inspect.signature(kind.__init__).parameters]
    arguments = {
        name: getattr(module, name) for name in names if name not in _UNSHAPING and hasattr(module, name)
    }
    if "bias" in arguments:
        arguments["bias"] = module.bias if kind is nn.LSTM else module.bias is not None
    return arguments
