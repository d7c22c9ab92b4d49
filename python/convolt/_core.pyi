"""The C++ library, from python/native. An `Array` is a DLPack capsule or a NumPy array."""

from collections.abc import Callable, Mapping, Sequence
from os import PathLike
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Array: TypeAlias = object
_Allocate: TypeAlias = Callable[[int], object] | None
_Ints: TypeAlias = Sequence[int]
_Path: TypeAlias = str | PathLike[str]
_Size: TypeAlias = int | Formula

__version__: str

class Error(RuntimeError): ...
class InputError(Error, ValueError): ...
class MachineError(Error): ...

def device_count() -> int: ...
def device_name(device: int, /) -> str: ...
def synchronize(stream: int, device: int, /) -> None: ...

class Spec:
    def __init__(self, shape: _Ints, dtype: str, layout: str | _Ints, /) -> None:
        """The layout is a name, or strides."""

    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def strides(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...

def spec_of(array: _Array, /) -> Spec: ...

class DeviceArray:
    def __init__(self, spec: Spec, device: int, /) -> None: ...
    @property
    def shape(self) -> tuple[int, ...]: ...
    @property
    def dtype(self) -> str: ...
    @property
    def device(self) -> str: ...
    def numpy(self) -> NDArray[np.float32]: ...
    def __dlpack__(self, *, stream: int | None = None, **options: Any) -> object: ...
    def __dlpack_device__(self) -> tuple[int, int]: ...

def upload(values: _Array, target: DeviceArray, /) -> None: ...
def written_on(array: DeviceArray, stream: int, /) -> None: ...

class Operation:
    def output(self, x: Spec, w: _Ints, /) -> Spec: ...
    def run(
        self, x: _Array, w: _Array, bias: _Array, y: _Array, stream: int | None, allocate: _Allocate
    ) -> None:
        """With no stream, the arrays are in host memory and the reference computes.

        `allocate` gives a PyTorch tensor of that many bytes, as scratch memory.
        """

def convolution(
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    groups: int,
    same: bool,
    transposed: bool,
    output_padding: _Ints,
    relu: bool,
    tf32: bool,
    /,
) -> Operation: ...
def pooling(
    is_max: bool,
    kernel: _Ints,
    stride: _Ints,
    padding: _Ints,
    dilation: _Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor: int,
    output_size: _Ints,
    /,
) -> Operation: ...

class Options: ...

def options(dtype: str, layout: str | None, arch: str | None, tune: bool, strict: bool) -> Options: ...

class Network:
    @property
    def inputs(self) -> list[str]: ...
    def plan(self, shapes: Sequence[str], options: Options, /) -> dict[str, Any]: ...

def parse_layers(text: str, dialect: str | None) -> Network: ...
def load_network(path: _Path, dialect: str | None, outputs: Sequence[str]) -> Network: ...
def read_model(path: _Path, /) -> tuple[bytes, dict[bytes, bytes]]: ...
def parse_model(
    path: _Path, bytes: bytes, external: dict[bytes, bytes], dialect: str | None, outputs: Sequence[str]
) -> Network: ...
def load_weights(path: _Path, /) -> dict[str, NDArray[np.float32]]: ...

class Runner:
    def __init__(
        self, network: Network, weights: Mapping[str, _Array], options: Options, device: int | None
    ) -> None: ...
    def run_on_host_arrays(self, inputs: Sequence[_Array], /) -> list[NDArray[np.float32]]: ...
    def compile(self, ranges: Sequence[str], /) -> list[str]: ...
    def ports(self, shapes: Sequence[_Ints], /) -> tuple[list[Spec], list[Spec]]: ...
    def run(
        self, inputs: Sequence[_Array], outputs: Sequence[_Array], stream: int, allocate: _Allocate
    ) -> None: ...

def require_runnable(network: Network, shapes: Sequence[_Ints], /) -> None: ...

class SizeHistory:
    """The sizes that one engine of a graph has had, so that later ones share their kernels."""

class Subgraph:
    """python/native/subgraph.cpp. Tensors are addresses, and a block holds the prepared weights."""

    def __init__(
        self,
        network: Network,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        weights: Sequence[tuple[str, Spec]],
        options: Options,
        device: int | None,
        history: SizeHistory | None,
    ) -> None: ...
    @property
    def block_bytes(self) -> int: ...
    @property
    def block_key(self) -> str: ...
    @property
    def launches(self) -> tuple[int, int]:
        """Those of `run` and of `prepare`."""

    def is_captured(self, stream: int, /) -> bool: ...
    def prepare(self, weights: _Ints, block: int, stream: int, allocate: _Allocate, /) -> None: ...
    def run(self, inputs: _Ints, block: int, outputs: _Ints, stream: int, allocate: _Allocate, /) -> None: ...
    def run_on_cpu(self, inputs: _Ints, weights: _Ints, outputs: _Ints, /) -> None: ...

class Formula: ...

def combine(sign: str, a: _Size, b: _Size, /) -> _Size:
    """The sign is one of + - * /, and the last rounds down."""

class Tensor:
    def __init__(self, weight: str, shape: Sequence[_Size], trained: bool, /) -> None: ...
    @property
    def shape(self) -> tuple[_Size, ...]: ...

def layer_parameters(type: str, /) -> list[str] | None: ...

class BoundLayer:
    def __init__(self, type: str, arguments: dict[str, Any], /) -> None: ...
    @property
    def weights(self) -> list[str]: ...

class Builder:
    """host/import/layers/builder.hpp. It is valid only while the `forward` that got it runs.

    A result is a Tensor or a tuple of results, or None where convolt has no rule.
    """

    def name_for(self, scope: str, function: str, /) -> str: ...
    def apply(
        self,
        layer: BoundLayer,
        name: str,
        held: dict[str, Any],
        inputs: tuple[Any, ...],
        keywords: dict[str, Any],
        mend: bool,
        /,
    ) -> Any: ...
    def call(
        self,
        function: str,
        name: str,
        inputs: tuple[Any, ...],
        keywords: dict[str, Any],
        expected: Sequence[_Ints],
        mend: bool,
        /,
    ) -> Any: ...
    def call_without_rule(
        self, function: str, name: str, inputs: tuple[Any, ...], shapes: Sequence[_Ints], /
    ) -> tuple[Tensor, ...]: ...
    def constant(self, values: _Array, /) -> Tensor: ...
    def note(self, text: str, /) -> None: ...
    def count_idle(self, weights: Sequence[Tensor], /) -> None: ...

def define_network(
    inputs: Sequence[str], forward: Callable[[Builder, list[Tensor]], list[tuple[str, Tensor]]], /
) -> Network: ...
