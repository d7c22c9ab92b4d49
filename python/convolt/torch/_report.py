"""What ran on convolt in a compiled call, and why the rest did not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple


class Engine(NamedTuple):
    """ATen's operators that ran as one, less views. On the CPU there are no launches."""

    operators: list[str]
    launches: int
    weight_launches: int
    """Those that prepare the weights: on every call, or once if they are frozen."""


class Left(NamedTuple):
    """An operator that PyTorch ran."""

    operator: str
    reason: str


def _counted(names: Iterable[str]) -> str:
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common())


@dataclass(repr=False)
class Report:
    """What `explain` found, in the order in which it ran."""

    engines: list[Engine] = field(default_factory=list)
    left: list[Left] = field(default_factory=list)

    def __repr__(self) -> str:
        lines = []
        for operators, launches, weight_launches in self.engines:
            counts = f" ({launches} launches, and {weight_launches} for the weights)" if launches else ""
            lines.append(f"convolt: {_counted(operators)}{counts}")
        for reason in dict.fromkeys(each.reason for each in self.left):
            operators = [each.operator for each in self.left if each.reason == reason]
            lines.append(f"PyTorch: {_counted(operators)} ({reason})")
        return "\n".join(lines) or 'Nothing that was compiled with backend="convolt" ran.'


open_report: ContextVar[Report | None] = ContextVar("open_report", default=None)


def explain(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """Calls a function or module, and reports on the graphs of `backend="convolt"` that this runs."""
    report = Report()
    token = open_report.set(report)
    try:
        function(*args, **kwargs)
    finally:
        open_report.reset(token)
    return report
