"""Sizes that are formulas, in a form that PyTorch takes wherever it takes a size."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from convolt import _core


class Symbol(torch.SymInt):
    """PyTorch only hands it on to the tracer, so it needs none of a SymInt's insides."""

    def __init__(self, formula: _core.Formula) -> None:
        self.formula = formula

    def __repr__(self) -> str:
        return repr(self.formula)

    def __hash__(self) -> int:
        return hash(repr(self))

    def refuse(self, *_: Any) -> NoReturn:
        raise _core.InputError(f"a number is needed here, not '{self}'; give a shape with numbers")

    @property
    def node(self) -> NoReturn:
        self.refuse()


def size_of(size: int | _core.Formula) -> Any:
    return size if isinstance(size, int) else Symbol(size)


def _combine(sign: str, a: Any, b: Any) -> Any:
    if not all(isinstance(size, (int, Symbol)) for size in (a, b)):
        return NotImplemented if isinstance(b, torch.Tensor) else (a if isinstance(a, Symbol) else b).refuse()
    return size_of(_core.combine(sign, getattr(a, "formula", a), getattr(b, "formula", b)))


def _comparison(test: Callable[[int], bool]) -> Callable[[Symbol, Any], Any]:
    def compare(a: Symbol, b: Any) -> Any:
        if b is None:
            return NotImplemented
        lead = _combine("-", a, b)
        return lead if lead is NotImplemented else lead.refuse() if isinstance(lead, Symbol) else test(lead)

    return compare


_OPERATORS: dict[str, Callable[..., Any]] = {
    "add": lambda a, b: _combine("+", a, b),
    "radd": lambda a, b: _combine("+", b, a),
    "sub": lambda a, b: _combine("-", a, b),
    "rsub": lambda a, b: _combine("-", b, a),
    "mul": lambda a, b: _combine("*", a, b),
    "rmul": lambda a, b: _combine("*", b, a),
    "floordiv": lambda a, b: _combine("/", a, b),
    "rfloordiv": lambda a, b: _combine("/", b, a),
    "mod": lambda a, b: a - a // b * b,
    "neg": lambda a: 0 - a,
    "eq": _comparison(lambda lead: lead == 0),
    "ne": _comparison(lambda lead: lead != 0),
    "lt": _comparison(lambda lead: lead < 0),
    "le": _comparison(lambda lead: lead <= 0),
    "gt": _comparison(lambda lead: lead > 0),
    "ge": _comparison(lambda lead: lead >= 0),
}
for _name, _operator in _OPERATORS.items():
    setattr(Symbol, f"__{_name}__", _operator)
