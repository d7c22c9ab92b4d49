"""One convolution or pool in one call, on any library's arrays."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Sequence
from typing import Any, Literal

from convolt import _arrays, _core
from convolt._core import InputError

PerAxis = int | Sequence[int]


def per_axis(name: str, value: Any) -> list[int]:
    """No values for None, one for all axes, or one for each."""
    each = () if value is None else value if isinstance(value, Iterable) else (value,)
    try:
        values = [operator.index(item) for item in each]
    except TypeError:
        raise InputError(f"{name} must be a whole number, or one for each axis, not {value!r}") from None
    if any(abs(item) >= 2**63 for item in values):
        raise InputError(f"{name} of {value!r} is too large")
    return values


def whole_number(name: str, value: Any) -> int:
    if value is None or isinstance(value, Iterable):
        raise InputError(f"{name} must be a whole number, not {value!r}")
    return per_axis(name, value)[0]


def padding_of(padding: Any) -> tuple[list[int], bool]:
    """The padding, and whether it is 'same'."""
    if not isinstance(padding, str):
        return per_axis("padding", padding), False
    if padding not in ("same", "valid"):
        raise InputError(f"padding must be 'same', 'valid' or numbers, not {padding!r}")
    return [0], padding == "same"


def _run(operation: _core.Operation, tensors: Sequence[Any], out: Any, stream: object) -> Any:
    """`tensors` are x, then any weight and bias."""
    place = _arrays.place_of(tensors, () if out is None else (out,), stream)
    if type(place) is _arrays.Place:
        if out is not None:
            raise InputError("out= is for tensors on a GPU")
        first = _arrays.host_array(tensors[0])
        tensors = [_arrays.host_array(tensor).astype(first.dtype, copy=False) for tensor in tensors]
    if out is None:
        weight_shape = tuple(tensors[1].shape) if len(tensors) > 1 else ()
        out = place.empty(operation.output(_core.spec_of(place.export(tensors[0])), weight_shape))
    x, w, bias = [*map(place.export, tensors), None, None][:3]
    operation.run(x, w, bias, place.export(out), place.stream, place.allocate)
    place.finish([out])
    return out


def conv(
    x: Any,
    w: Any,
    bias: Any = None,
    *,
    stride: PerAxis = 1,
    padding: PerAxis | Literal["same", "valid"] = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
    transposed: bool = False,
    output_padding: PerAxis = 0,
    relu: bool = False,
    tf32: bool = False,
    out: Any = None,
    stream: object = None,
) -> Any:
    """Convolves x [batch, channels, 1 to 3 spatial axes] where it lies. Arguments mean what PyTorch's do."""
    pads, same = padding_of(padding)
    operation = _core.convolution(
        per_axis("stride", stride),
        pads,
        per_axis("dilation", dilation),
        whole_number("groups", groups),
        same,
        bool(transposed),
        per_axis("output_padding", output_padding),
        bool(relu),
        bool(tf32),
    )
    return _run(operation, (x, w) if bias is None else (x, w, bias), out, stream)


def pool(
    x: Any,
    kind: Literal["max", "average"],
    kernel: PerAxis | None = None,
    *,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
    output_size: PerAxis | None = None,
    out: Any = None,
    stream: object = None,
) -> Any:
    """Pools x where it lies. `output_size` in place of `kernel` makes the pool adaptive."""
    if kind not in ("max", "average"):
        raise InputError(f"the kind of pool must be 'max' or 'average', not {kind!r}")
    operation = _core.pooling(
        kind == "max",
        per_axis("kernel", kernel),
        per_axis("stride", stride),
        per_axis("padding", padding),
        per_axis("dilation", dilation),
        bool(ceil_mode),
        bool(count_include_pad),
        divisor_of(divisor_override),
        per_axis("output_size", output_size),
    )
    return _run(operation, (x,), out, stream)


def divisor_of(divisor_override: int | None) -> int:
    if divisor_override == 0:
        raise InputError("divisor_override must not be zero")
    return 0 if divisor_override is None else whole_number("divisor_override", divisor_override)
