"""Convolution and pooling kernels for GPU inference, with a shape and buffer planner.

Importing this loads neither CUDA, NumPy nor PyTorch. `convolt.torch` loads PyTorch when it is first used.
"""

import importlib
from typing import TYPE_CHECKING

from convolt._arrays import to_device
from convolt._core import DeviceArray, Error, InputError, MachineError, __version__, device_count
from convolt._functions import conv, pool
from convolt._model import Model, load
from convolt._plan import Launch, Layer, Plan, plan

__all__ = [
    "DeviceArray",
    "Error",
    "InputError",
    "Launch",
    "Layer",
    "MachineError",
    "Model",
    "Plan",
    "__version__",
    "conv",
    "device_count",
    "load",
    "plan",
    "pool",
    "to_device",
]

if TYPE_CHECKING:
    from convolt import torch as torch
else:

    def __getattr__(name):
        if name == "torch":
            return importlib.import_module("convolt.torch")
        raise AttributeError(f"module 'convolt' has no attribute {name!r}")
