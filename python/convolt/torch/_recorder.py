"""Hands each PyTorch call of a `forward` to the builder.

A tensor that depends on an input or a parameter is on the meta device, and has a twin in the trace.
Any other is a constant, and is computed, since a model may read sizes from it.
"""

from __future__ import annotations

import math
import numbers
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from convolt import _core
from convolt._core import InputError
from convolt.torch._stand_in import LARGEST_CONSTANT, without_values
from convolt.torch._symbols import Symbol, size_of

_NAMES = {"T": "t", "data": "detach", "truediv": "div", "rtruediv": "rdiv", "radd": "add", "rmul": "mul"}
_NAMES |= {"invert": "bitwise_not", "and": "bitwise_and", "or": "bitwise_or", "floordiv": "floor_divide"}

_MOST_BRANCHES = 1000

_SIZE_QUESTIONS: dict[str, Callable[..., Any]] = {
    "shape": lambda shape: shape,
    "size": lambda shape, dim=None: shape if dim is None else shape[dim],
    "len": lambda shape: shape[0],
    "numel": math.prod,
    "nelement": math.prod,
}

# A tensor whose sizes are formulas can answer these too.
_OTHER_QUESTIONS = {
    "dim",
    "ndim",
    "dtype",
    "is_cuda",
    "is_nested",
    "requires_grad",
    "is_floating_point",
    "repr",
    "format",
}


@dataclass
class Assumptions:
    mend: bool
    """Whether each Linear layer, and a view before it, takes the size that reaches it."""
    branch: bool
    """What a test of a tensor's values gives."""
    first_branch: str = ""
    """Where the first such test is, once one has been met."""
    was_refused: bool | None = None
    """Whether the first error, if any, was one that the model raised itself."""


def place_of(frames: traceback.StackSummary) -> str:
    """The last line outside PyTorch and convolt."""
    libraries = (str(Path(torch.__file__).parent), str(Path(__file__).parent))
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    return f"{Path(own[-1].filename).name}, line {own[-1].lineno}" if own else "one of PyTorch's layers"


def mapped(function: Callable[[Any], Any], value: Any) -> Any:
    """A call's arguments, with `function` of each leaf."""
    if isinstance(value, (list, tuple)):
        return (list if isinstance(value, list) else tuple)(mapped(function, item) for item in value)
    if isinstance(value, dict):
        return {key: mapped(function, item) for key, item in value.items()}
    if isinstance(value, slice):
        return slice(*mapped(function, (value.start, value.stop, value.step)))
    return function(value)


def leaves(value: Any) -> Iterator[Any]:
    found: list[Any] = []
    mapped(found.append, value)
    return iter(found)


def _tensors(value: Any) -> list[Tensor]:
    return [leaf for leaf in leaves(value) if isinstance(leaf, Tensor)]


def _name_of(function: Any) -> str:
    name = getattr(function, "__name__", "")
    # Reading a property is the `__get__` of its descriptor.
    name = getattr(function.__self__, "__name__", name) if name == "__get__" else name
    if name in ("__bool__", "__int__", "__float__"):
        return str(name)
    name = name.strip("_") if name.startswith("__") else name.removeprefix("linalg_")
    return str(_NAMES.get(name, name))


def _is_known_scalar(leaf: Any) -> bool:
    return isinstance(leaf, Tensor) and not leaf.is_meta and leaf.dim() == 0


def _on_meta(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    def run(is_kept: Callable[[Any], bool]) -> Any:
        given, named = mapped(
            lambda leaf: leaf if not isinstance(leaf, Tensor) or is_kept(leaf) else without_values(leaf),
            (args, kwargs),
        )
        return function(*given, **(named | {"device": "meta"} if "device" in named else named))

    try:
        return run(lambda _: False)
    except Exception:
        # A scalar may stand for a size, or for a value to fill with.
        return run(_is_known_scalar)


def _compute_constant(function: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    operands = _tensors((args, kwargs))
    if any(operand.is_meta for operand in operands):
        return _on_meta(function, args, kwargs)
    try:
        with torch.device("meta"):
            shapes = _on_meta(function, args, kwargs)
        if any(tensor.numel() > LARGEST_CONSTANT for tensor in _tensors(shapes)):
            return shapes
    except Exception:
        # It needs the values.
        pass
    return function(*args, **(kwargs | {"device": "cpu"} if "device" in kwargs else kwargs))


class Recorder(TorchFunctionMode):
    def __init__(self, builder: _core.Builder, dtype: torch.dtype, assumed: Assumptions) -> None:
        super().__init__()
        self.builder = builder
        self.dtype = dtype
        self.assumed = assumed
        self.mend = assumed.mend
        self._branches = 0
        self.scopes = [""]
        # The tensors are kept, so that their ids stay their own.
        self._twins: dict[int, tuple[Tensor, _core.Tensor]] = {}
        self._constants = 0

    def pair(self, tensor: Tensor, twin: _core.Tensor) -> Tensor:
        self._twins[id(tensor)] = tensor, twin
        return tensor

    def twin(self, tensor: object) -> _core.Tensor | None:
        return self._twins[id(tensor)][1] if id(tensor) in self._twins else None

    def placeholder(self, twin: _core.Tensor, dtype: torch.dtype | None = None) -> Tensor:
        """It has a size of 1 where its twin has a formula."""
        shape = [size if isinstance(size, int) else 1 for size in twin.shape]
        return self.pair(torch.empty(shape, dtype=dtype or self.dtype, device="meta"), twin)

    def placeholders(self, result: Any) -> Any:
        return mapped(lambda twin: twin and self.placeholder(twin), result)

    def typed(self, value: Any) -> Any:
        """A call's arguments as the builder takes them."""

        def convert(leaf: Any) -> Any:
            if not self.twin(leaf) and _is_known_scalar(leaf) and not leaf.is_complex():
                return leaf.item()
            if isinstance(leaf, Tensor):
                self._constants += 1
                return self.twin(leaf) or _core.Tensor(f"constant {self._constants}", leaf.shape, False)
            if isinstance(leaf, Symbol):
                return leaf.formula
            if isinstance(leaf, numbers.Real) and not isinstance(leaf, bool):
                return int(leaf) if isinstance(leaf, numbers.Integral) else float(leaf)
            return leaf

        return mapped(convert, value)

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = _name_of(func), kwargs or {}
        # The model is shown one device, so that it asks for no other.
        if name == "device":
            return torch.device("cpu")
        if name in ("to", "cuda", "cpu") and isinstance(args[0], Tensor):
            dtypes = [getattr(leaf, "dtype", leaf) for leaf in leaves((args, kwargs))]
            func, args, kwargs = (
                Tensor.to,
                (args[0], [each for each in dtypes if isinstance(each, torch.dtype)][-1]),
                {},
            )

        twins = [twin for leaf in leaves((args, kwargs)) if (twin := self.twin(leaf))]
        sizes = [*leaves((args, kwargs)), *(size for twin in twins for size in twin.shape)]
        has_letters = any(isinstance(size, (Symbol, _core.Formula)) for size in sizes)
        if not twins and not has_letters:
            return _compute_constant(func, args, kwargs)
        if name == "__bool__":
            return self._branch()
        if not has_letters and name.startswith("new_") and len(twins) == 1 and self.twin(args[0]):
            return _compute_constant(
                func, (torch.empty(0, dtype=args[0].dtype, device="cpu"), *args[1:]), kwargs
            )
        if has_letters and name in _SIZE_QUESTIONS:
            return _SIZE_QUESTIONS[name](torch.Size(map(size_of, twins[0].shape)), *args[1:], **kwargs)
        if has_letters and name not in _OTHER_QUESTIONS:
            return self._with_letters(name, args, kwargs)
        return self._with_numbers(name, func, args, kwargs)

    def _branch(self) -> bool:
        self._branches += 1
        self.assumed.first_branch = self.assumed.first_branch or place_of(traceback.extract_stack())
        if self._branches > _MOST_BRANCHES:
            raise InputError("it loops on a tensor's values")
        return self.assumed.branch

    def _by_rule(self, name: str, row: str, args: Any, kwargs: Any, expected: list[torch.Size]) -> Any:
        return self.builder.call(
            name.rstrip("_"), row, self.typed(args), self.typed(kwargs), expected, self.mend
        )

    def _with_letters(self, name: str, args: Any, kwargs: Any) -> Any:
        twin = self._by_rule(name, self.builder.name_for(self.scopes[-1], name.rstrip("_")), args, kwargs, [])
        if twin is None:
            raise InputError(f"convolt has no formula for this use of {name}; give a shape with numbers")
        if name.endswith("_") and twin.shape == getattr(self.twin(args[0]), "shape", None):
            return self.pair(args[0], twin)
        result = self.placeholders(twin)
        return (
            getattr(torch.return_types, name)(result)
            if isinstance(twin, tuple) and name in ("max", "min")
            else result
        )

    def _with_numbers(self, name: str, func: Any, args: Any, kwargs: Any) -> Any:
        try:
            result = _on_meta(func, args, kwargs)
        except Exception:
            # The rule says better what is wrong, and may mend it.
            twin = self._by_rule(name, self.builder.name_for(self.scopes[-1], name), args, kwargs, [])
            if twin is None:
                raise
            return self.placeholders(twin)
        changes_first = name == "setitem" or (name.endswith("_") and isinstance(result, Tensor))
        outputs = _tensors(args[0] if changes_first else result)
        if not outputs:
            return result

        row = self.builder.name_for(self.scopes[-1], name.rstrip("_"))
        shapes = [output.shape for output in outputs]
        may_be_mended = self.mend and name in ("view", "reshape")
        try:
            twin = (
                None
                if name == "setitem"
                else self._by_rule(name, row, args, kwargs, [] if may_be_mended else shapes)
            )
        except InputError:
            # The meta device lets some wrong windows pass.
            if "conv" in name or "pool" in name:
                raise
            twin = None
        if twin is None:
            twin = self.builder.call_without_rule(
                name.rstrip("_"), row, self.typed(tuple(leaves((args, kwargs)))), shapes
            )
        elif may_be_mended:
            return self.placeholder(twin, outputs[0].dtype)
        for output, each in zip(outputs, leaves(twin), strict=True):
            self.pair(output, each)
        return args[0] if changes_first and result is not None else result
