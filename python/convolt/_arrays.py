"""Where a call's tensors are, which stream it goes on, and what kind of array comes back."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Literal

from convolt import _core
from convolt._core import DeviceArray, InputError

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import ArrayLike, NDArray

DType = Literal["f32", "tf32", "f16", "bf16"]
Layout = Literal["nchw", "nhwc"]

# DLPack's kinds of device.
_ON_HOST = (1, 3)
_MANAGED = 13
_ON_GPU = (2, _MANAGED)

_TORCH_TYPES = {"f32": "float32", "tf32": "float32", "f16": "float16", "bf16": "bfloat16"}

NO_GRADIENTS = "convolt is for inference, and has no gradients"
_LAZY = "a PyTorch tensor that is lazily negated or zero"


def is_torch(array: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(array, torch.Tensor)


def is_lazy(tensor: Any) -> bool:
    """Whether a PyTorch tensor is negated, or all zeros, by a flag that its memory does not show."""
    lazy: bool = tensor.is_neg() or tensor._is_zerotensor()
    return lazy


def refuse_tangents(tensors: Sequence[Any]) -> None:
    """Forward-mode gradients would be dropped with no sign of it."""
    forward_ad = sys.modules["torch"].autograd.forward_ad
    if any(tensor is not None and forward_ad.unpack_dual(tensor).tangent is not None for tensor in tensors):
        raise InputError(f"{NO_GRADIENTS}, in forward mode either")


def _require_dense(tensor: Any) -> None:
    torch = sys.modules["torch"]
    for kind, is_of_kind in (
        ("nested", tensor.is_nested),
        ("sparse or opaque", tensor.layout != torch.strided),
        ("quantised", tensor.is_quantized),
        ("on the meta device", tensor.is_meta),
        ("inside a torch.func transform", torch._C._functorch.is_functorch_wrapped_tensor(tensor)),
        ("functionalised", torch._is_functional_tensor(tensor)),
        (
            "of a class with __torch_dispatch__",
            type(tensor).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__,
        ),
    ):
        if is_of_kind:
            raise InputError(f"a tensor must hold its values densely in memory, and one is {kind}")


def _materialised(tensor: Any) -> Any:
    return tensor.clone() if is_lazy(tensor) else tensor


def torch_allocator(like: Any) -> Callable[[int], object]:
    """Scratch memory from PyTorch, which reuses it only behind the work on the current stream."""
    return lambda size: like.new_empty(size, dtype=sys.modules["torch"].uint8)


def gpu_of(array: Any) -> int | None:
    """The GPU that holds an array, or None if the host does."""
    if not hasattr(array, "__dlpack_device__"):
        return None
    if is_torch(array):
        _require_dense(array)
    kind, number = array.__dlpack_device__()
    if kind not in _ON_HOST + _ON_GPU:
        raise InputError(f"a tensor is on a device of DLPack kind {kind}, which is neither the host nor CUDA")
    return int(number) if kind in _ON_GPU else None


def device_name(gpu: int | None) -> str:
    return "cpu" if gpu is None else f"cuda:{gpu}"


def parse_device(name: object) -> int | None:
    kind, colon, number = str(name).partition(":")
    if kind == "cuda" and (not colon or (number.isdecimal() and len(number) < 6)):
        return int(number or 0)
    if str(name) != "cpu":
        raise InputError(f"the device {name!r} is not 'cpu', 'cuda' or 'cuda:N'")
    return None


def host_array(values: Any) -> NDArray[Any]:
    """A NumPy array for C++: the same memory if it holds float32 or float16, else a float32 copy."""
    import numpy as np

    if is_torch(values):
        if values.is_complex():
            raise InputError(f"a tensor must hold real numbers, not {values.dtype}")
        _require_dense(values)
        values = _materialised(values.detach()).cpu().float()
    if "numpy.ma" in sys.modules and np.ma.is_masked(values):
        raise InputError("an array has masked values; choose numbers for them with its `filled`")
    try:
        array = np.asarray(values)
    except (TypeError, ValueError) as error:
        raise InputError(f"a {type(values).__name__} cannot be read as a tensor: {error}") from error
    if array.dtype.kind not in "biuf":
        raise InputError(f"a tensor must hold real numbers, not {array.dtype}")
    return np.require(array, np.float16 if array.dtype == np.float16 else np.float32, "A")


def to_device(
    values: ArrayLike, *, dtype: DType = "f32", layout: Layout = "nchw", device: str = "cuda"
) -> DeviceArray:
    """Copies a host array to a GPU. `layout` is the order in memory; the shape stays as it is."""
    gpu = parse_device(device)
    if gpu is None:
        raise InputError("to_device needs a GPU, such as 'cuda:0'")
    array = host_array(values)
    result = DeviceArray(_core.Spec(array.shape, str(dtype), str(layout)), gpu)
    _core.upload(array, result)
    return result


class Place:
    """The place of NumPy arrays, and the base of the others."""

    gpu: int | None = None
    stream: int | None = None  # There is one exactly where there is a GPU.
    allocate: Callable[[int], object] | None = None  # Of scratch memory. With none, it is convolt's.

    def export(self, array: Any) -> object:
        """The array for C++, ready for work on the stream."""
        return array

    def empty(self, spec: _core.Spec) -> Any:
        import numpy as np

        flat: NDArray[Any] = np.empty(spec.shape, _TORCH_TYPES[spec.dtype])
        return np.ndarray(spec.shape, flat.dtype, flat, strides=[s * flat.itemsize for s in spec.strides])

    def fitted(self, array: Any, spec: _core.Spec) -> Any:
        """The array in the type and layout of `spec`, where its library lets us convert it."""
        return array

    def from_numpy(self, array: NDArray[np.float32]) -> Any:
        return array

    def finish(self, outputs: Sequence[Any]) -> None:
        """Called once the work is queued."""


class TorchPlace(Place):
    def __init__(self, tensors: Sequence[Any], gpu: int | None) -> None:
        self.torch = sys.modules["torch"]
        if self.torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors):
            raise InputError(f"{NO_GRADIENTS}; call it under torch.no_grad(), or detach the tensors")
        refuse_tangents(tensors)
        self.like = tensors[0]
        self.gpu = gpu
        if gpu is not None:
            self.stream = self.torch.cuda.current_stream(gpu).cuda_stream
            self.allocate = torch_allocator(self.like)

    def export(self, array: Any) -> object:
        return self.torch.utils.dlpack.to_dlpack(_materialised(array))

    def empty(self, spec: _core.Spec) -> Any:
        return self.like.new_empty_strided(spec.shape, spec.strides, dtype=self._dtype(spec))

    def fitted(self, array: Any, spec: _core.Spec) -> Any:
        in_order = all(
            n == 1 or a == b for n, a, b in zip(spec.shape, array.stride(), spec.strides, strict=True)
        )
        fits = in_order and array.dtype == self._dtype(spec) and array.data_ptr() % 16 == 0
        return array if fits else self.empty(spec).copy_(array)

    def from_numpy(self, array: NDArray[np.float32]) -> Any:
        return self.torch.from_numpy(array)

    def finish(self, outputs: Sequence[Any]) -> None:
        # Autograd must know if a tensor that it saved was given as out=.
        self.torch.autograd.graph.increment_version(outputs)

    def _dtype(self, spec: _core.Spec) -> object:
        return getattr(self.torch, _TORCH_TYPES[spec.dtype])


class DevicePlace(Place):
    """Any other library's arrays on a GPU."""

    gpu: int
    stream: int

    def __init__(self, arrays: Sequence[Any], gpu: int, stream: Any) -> None:
        cupy = sys.modules.get("cupy")
        managed = (DeviceArray, cupy.ndarray) if cupy else (DeviceArray,)
        # A library with no current stream could reuse an input's memory as soon as we return.
        self.must_wait = stream is None and not all(isinstance(array, managed) for array in arrays)
        if stream is None and cupy and any(isinstance(array, cupy.ndarray) for array in arrays):
            stream = cupy.cuda.get_current_stream(gpu).ptr
        self.gpu = gpu
        self.stream = _stream_handle(stream)

    def export(self, array: Any) -> object:
        if is_torch(array) and is_lazy(array):
            raise InputError(f"{_LAZY} cannot go with another library's; clone it first")
        # In DLPack the default stream is 1.
        return array.__dlpack__(stream=self.stream or 1)

    def empty(self, spec: _core.Spec) -> Any:
        return DeviceArray(spec, self.gpu)

    def finish(self, outputs: Sequence[Any]) -> None:
        for output in outputs:
            if isinstance(output, DeviceArray):
                _core.written_on(output, self.stream)
        if self.must_wait:
            _core.synchronize(self.stream, self.gpu)


def _stream_handle(stream: Any) -> int:
    handle = stream.__cuda_stream__()[1] if hasattr(stream, "__cuda_stream__") else stream or 0
    if not isinstance(handle, int) or handle < 0:
        raise InputError(f"a stream is its address or an object with __cuda_stream__, not {stream!r}")
    return handle


def _common_gpu(arrays: Sequence[Any]) -> int | None:
    gpus = [gpu_of(array) for array in arrays]
    if len(set(gpus)) > 1 and None not in gpus:
        # DLPack gives 0 for managed memory, which any GPU can use.
        gpus = [gpu_of(array) for array in arrays if array.__dlpack_device__() != (_MANAGED, 0)]
    if len(set(gpus)) > 1:
        raise InputError(f"the tensors are on different devices: {', '.join(map(device_name, gpus))}")
    return gpus[0] if gpus else None


def place_of(inputs: Sequence[Any], outputs: Sequence[Any], stream: object) -> Place:
    if any(is_torch(output) and is_lazy(output) for output in outputs):
        raise InputError(f"out= cannot be {_LAZY}")
    arrays = [*inputs, *outputs]
    gpu = _common_gpu(arrays)
    if arrays and all(map(is_torch, arrays)):
        if stream is not None:
            raise InputError(
                "PyTorch tensors use PyTorch's current stream; write `with torch.cuda.stream(...)`"
            )
        return TorchPlace(arrays, gpu)
    if gpu is not None:
        return DevicePlace(arrays, gpu, stream)
    if stream is not None:
        raise InputError("a stream is for tensors on a GPU, and these are on the host")
    return Place()
