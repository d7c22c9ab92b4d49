"""What the tensor functions of a `forward` do to shapes. Each takes the arguments of its PyTorch namesake."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from convolt import _core
from convolt._core import Formula, InputError, Traced
from convolt.torch._layers import layer_text

Size = int | Formula


@dataclass(frozen=True)
class Stored:
    """A tensor that the module holds. It is counted in the first layer that uses it."""

    name: str
    shape: tuple[int, ...]
    is_parameter: bool


def _spread(values: Sequence[Any]) -> list[Any]:
    """PyTorch takes both `view(1, 2)` and `view((1, 2))`."""
    return list(values[0] if len(values) == 1 and isinstance(values[0], (list, tuple)) else values)


def _axis(x: Traced, dim: int) -> int:
    return _core.resolve_axis(dim, len(x.shape))


def _bound(index: Size, length: Size) -> Size:
    """A slice's start or stop, as a position."""
    if not isinstance(index, int):
        return index
    position = index + length if index < 0 else index
    return (
        min(max(position, 0), length) if isinstance(position, int) and isinstance(length, int) else position
    )


class Rules:
    def __init__(self, tracer: _core.Tracer) -> None:
        self._tracer = tracer
        self._counted: set[str] = set()

    def find(self, name: str) -> Callable[..., Traced] | None:
        return getattr(self, f"on_{name}", None)

    def tensor(self, value: Any) -> Traced:
        if isinstance(value, Traced):
            return value
        if isinstance(value, Stored):
            counted = value.is_parameter and value.name not in self._counted
            self._counted.add(value.name)
            return self._tracer.weight(value.name, value.shape, counted)
        return self._tracer.constant(float(value))

    def layer(self, kind: str, x: Traced, **arguments: Any) -> Traced:
        return self._tracer.layer(layer_text(kind, arguments), x)

    def on_add(self, x: Traced, other: Any) -> Traced:
        return self._tracer.combine("add", x, self.tensor(other))

    def on_sub(self, x: Traced, other: Any) -> Traced:
        return self._tracer.combine("sub", x, self.tensor(other))

    def on_mul(self, x: Traced, other: Any) -> Traced:
        return self._tracer.combine("mul", x, self.tensor(other))

    def on_div(self, x: Traced, other: Any) -> Traced:
        return self._tracer.combine("div", x, self.tensor(other))

    def on_neg(self, x: Traced) -> Traced:
        return self.on_mul(x, -1)

    def on_clamp(self, x: Traced, min: float = -3.4e38, max: float = 3.4e38) -> Traced:
        return self.layer("Hardtanh", x, min_val=min, max_val=max)

    def on_mean(self, x: Traced, dim: Any = None, keepdim: bool = False) -> Traced:
        axes = range(len(x.shape)) if dim is None else [_axis(x, each) for each in _spread([dim])]
        y = self._tracer.mean(x, list(axes))
        return y if keepdim else self.on_squeeze(y, list(axes))

    def on_reshape(self, x: Traced, *sizes: Any, shape: Sequence[Size] = ()) -> Traced:
        return self._tracer.reshape(x, _spread(sizes) or shape)

    def on_flatten(self, x: Traced, start_dim: int = 0, end_dim: int = -1) -> Traced:
        return self.layer("Flatten", x, start_dim=start_dim, end_dim=end_dim)

    def on_squeeze(self, x: Traced, dim: Any = None) -> Traced:
        axes = range(len(x.shape)) if dim is None else [_axis(x, each) for each in _spread([dim])]
        return self.on_reshape(
            x, [size for axis, size in enumerate(x.shape) if axis not in axes or size != 1]
        )

    def on_unsqueeze(self, x: Traced, dim: int) -> Traced:
        axis = _core.resolve_axis(dim, len(x.shape) + 1)
        return self.on_reshape(x, [*x.shape[:axis], 1, *x.shape[axis:]])

    def on_expand(self, x: Traced, *sizes: Any) -> Traced:
        return self._tracer.expand(x, [1 if size == -1 else size for size in _spread(sizes)])

    def on_expand_as(self, x: Traced, other: Traced) -> Traced:
        return self._tracer.expand(x, other.shape)

    def on_permute(self, x: Traced, *order: Any, dims: Sequence[int] = ()) -> Traced:
        return self._tracer.permute(x, [_axis(x, dim) for dim in _spread(order) or dims])

    def on_transpose(self, x: Traced, dim0: int, dim1: int) -> Traced:
        swap = {_axis(x, dim0): _axis(x, dim1), _axis(x, dim1): _axis(x, dim0)}
        return self._tracer.permute(x, [swap.get(axis, axis) for axis in range(len(x.shape))])

    def on_narrow(self, x: Traced, dim: int, start: Size, length: Size) -> Traced:
        axis = _axis(x, dim)
        return self._tracer.slice(x, axis, _bound(start, x.shape[axis]), length, 1)

    def on_cat(self, tensors: Sequence[Any], dim: int = 0) -> Traced:
        parts = [self.tensor(part) for part in tensors]
        return self._tracer.concat(parts, _axis(parts[0], dim))

    def on_stack(self, tensors: Sequence[Any], dim: int = 0) -> Traced:
        return self.on_cat([self.on_unsqueeze(self.tensor(part), dim) for part in tensors], dim)

    def on_getitem(self, x: Traced, index: Any) -> Traced:
        items = list(index) if isinstance(index, tuple) else [index]
        axis = 0
        for position, item in enumerate(items):
            if item is Ellipsis:
                axis = len(x.shape) - sum(later is not None for later in items[position + 1 :])
            elif item is None:
                x, axis = self.on_unsqueeze(x, axis), axis + 1
            elif isinstance(item, slice):
                x, axis = self._slice(x, _axis(x, axis), item), axis + 1
            elif isinstance(item, (int, Formula)):
                x = self.on_squeeze(self.on_narrow(x, axis, item, 1), axis)
            else:
                raise InputError("only numbers and slices can index a tensor")
        return x

    def _slice(self, x: Traced, axis: int, item: slice) -> Traced:
        if item == slice(None):
            return x
        length, step = x.shape[axis], item.step or 1
        start = _bound(item.start or 0, length)
        stop = length if item.stop is None else _bound(item.stop, length)
        return self._tracer.slice(x, axis, start, (stop - start + (step - 1)) // step, step)

    def on_pad(self, x: Traced, pad: Sequence[Size], mode: str = "constant", value: Any = None) -> Traced:
        kind = {
            "constant": "Constant",
            "reflect": "Reflection",
            "replicate": "Replication",
            "circular": "Circular",
        }
        fill = {"value": value or 0} if mode == "constant" else {}
        return self.layer(f"{kind[mode]}Pad{len(pad) // 2}d", x, padding=pad, **fill)

    def on_linear(self, x: Traced, weight: Stored, bias: Any = None) -> Traced:
        out, features = weight.shape
        return self.layer("Linear", x, in_features=features, out_features=out, bias=bias is not None)

    def on_conv2d(
        self,
        x: Traced,
        weight: Stored,
        bias: Any = None,
        stride: Any = 1,
        padding: Any = 0,
        dilation: Any = 1,
        groups: int = 1,
    ) -> Traced:
        out, channels, *kernel = weight.shape
        sizes = {
            "in_channels": channels * groups,
            "out_channels": out,
            "kernel_size": kernel,
            "groups": groups,
        }
        window = {"stride": stride, "padding": padding, "dilation": dilation}
        return self.layer(f"Conv{len(kernel)}d", x, **sizes, **window, bias=bias is not None)

    def on_layer_norm(
        self, x: Traced, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: float = 1e-5
    ) -> Traced:
        affine = {"elementwise_affine": weight is not None, "bias": bias is not None}
        return self.layer("LayerNorm", x, normalized_shape=normalized_shape, eps=eps, **affine)

    def on_batch_norm(
        self, x: Traced, running_mean: Any, running_var: Any, weight: Any = None, *_: Any, **__: Any
    ) -> Traced:
        kept = {"affine": weight is not None, "track_running_stats": running_mean is not None}
        return self.layer("BatchNormNd", x, num_features=None, **kept)

    on_view = on_reshape
    on_truediv = on_div
    on_concat = on_concatenate = on_cat
    on_conv1d = on_conv3d = on_conv2d
