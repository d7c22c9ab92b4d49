"""Shapes, counts and buffers, with no GPU."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from convolt import _core
from convolt._arrays import DType, Layout
from convolt._core import InputError
from convolt._model import Dialect, Path, checked_path, is_module, name_of, output_names

if TYPE_CHECKING:
    from torch import nn

Size = int | str
"""A number, or a formula in Python's syntax where the input has letters."""

Shape = str | Sequence[Size]


class Layer(NamedTuple):
    """A layer as it was written. docs/shapes.md says how each figure is counted."""

    name: str
    type: str
    output: tuple[Size, ...]
    params: Size
    mult_adds: Size
    bytes: Size
    in_features: Size | None


class Launch(NamedTuple):
    """A kernel launch of a run. Its threads and shared bytes are those of one block."""

    layer: str
    kernel: str
    blocks: int
    threads: int
    shared_bytes: int


class Plan:
    """What `convolt.plan` found. It prints as a table, and a notebook adds a picture."""

    def __init__(self, fields: Mapping[str, Any]) -> None:
        self.layers = [Layer(*row) for row in fields["layers"]]
        self.outputs: dict[str, tuple[Size, ...]] = fields["outputs"]
        self.params: Size = fields["params"]
        self.mult_adds: Size = fields["mult_adds"]
        self.arena_bytes: int | None = fields["arena_bytes"]
        self.launches = [Launch(*row) for row in fields["launches"]]
        self.notes: list[str] = fields["notes"]
        self.svg: str = fields["svg"]
        self._table: str = fields["table"]

    @property
    def output(self) -> tuple[Size, ...]:
        """The shape of the first output."""
        return next(iter(self.outputs.values()))

    def __repr__(self) -> str:
        return self._table.rstrip()

    def _repr_html_(self) -> str:
        import html

        return f'<pre>{html.escape(self._table)}</pre><div style="overflow-x: auto">{self.svg}</div>'


def _shape_texts(shape: Any, names: Sequence[str]) -> list[str]:
    if shape is None:
        return []
    if isinstance(shape, Mapping):
        if set(shape) != set(names):
            raise InputError(f"shapes are given for {list(shape)}, and the inputs are {list(names)}")
        each = [shape[name] for name in names]
    elif not isinstance(shape, Iterable) or hasattr(shape, "__dlpack__"):
        raise InputError(f"a shape such as (1, 3, 224, 224) is needed, not a {type(shape).__name__}")
    else:
        each = (
            [shape] if len(names) == 1 and not any(isinstance(s, (list, tuple)) for s in shape) else [*shape]
        )
    if not all(isinstance(one, Iterable) for one in each):
        raise InputError(f"the model takes {', '.join(names)}; give a list with a shape for each")
    return [one if isinstance(one, str) else ",".join(map(str, one)) for one in each]


def _is_path(model: object) -> bool:
    # Every layer list has a parenthesis.
    return isinstance(model, os.PathLike) or (
        isinstance(model, str) and ("(" not in model or os.path.isfile(model))  # noqa: PTH113
    )


def _plan(network: _core.Network, shape: Any, options: _core.Options) -> Plan:
    return Plan(network.plan(_shape_texts(shape, network.inputs), options))


def _plan_module(model: nn.Module, shape: Any, options: _core.Options) -> Plan:
    from convolt.torch._trace import follow, input_names

    if shape is None:
        raise InputError("a module does not say what shape its input has; give one, such as (1, 3, 224, 224)")
    follow_with = functools.partial(
        follow, model, input_names(model, shape), lambda network: _plan(network, shape, options)
    )
    try:
        return follow_with(mend=False)
    except InputError as error:
        try:
            mended = follow_with(mend=True)
        except InputError:
            raise error from None
        import warnings

        warnings.warn(f"{error}\nThe plan has the size that fits.", stacklevel=3)
        return mended


def plan(
    model: Path | nn.Module,
    shape: Shape | Sequence[Shape] | Mapping[str, Shape] | None = None,
    *,
    dtype: DType = "f32",
    layout: Layout | None = None,
    arch: str | None = None,
    dialect: Dialect | None = None,
    outputs: str | Sequence[str] | None = None,
) -> Plan:
    """Plans a model's source or layer list, a file that holds one, an `.onnx` file, or a PyTorch module.

    `shape` includes the batch, and may have letters: `(1, 3, 224, 224)` or `"N,3,H,W"`. Several inputs take a
    list or a dict of shapes. `outputs` cuts an ONNX model, as in `load`.
    """
    cut = output_names(outputs)
    if cut and not (isinstance(model, (str, os.PathLike)) and _is_path(model)):
        raise InputError("outputs can be chosen only in an ONNX model")
    options = _core.options(str(dtype), name_of(layout), name_of(arch), tune=False, strict=True)
    if isinstance(model, (str, os.PathLike)):
        name = name_of(dialect)
        network = (
            _core.load_network(checked_path(model), name, cut)
            if _is_path(model)
            else _core.parse_layers(str(model), name)
        )
        return _plan(network, shape, options)
    if is_module(model):
        return _plan_module(model, shape, options)
    raise InputError(f"a model is a layer list, a path or a torch.nn.Module, not a {type(model).__name__}")
