"""Verdicts, and the JSON files that hold them and the results."""

import json
from collections.abc import Collection
from enum import StrEnum, auto
from pathlib import Path
from typing import Any


class Verdict(StrEnum):
    PASSED = auto()
    FAILED = auto()
    HUNG = auto()
    UNFINISHED = auto()
    SKIPPED = auto()

    @property
    def is_bad(self) -> bool:
        return self in (Verdict.FAILED, Verdict.HUNG)


def worst(verdicts: Collection[Verdict]) -> Verdict:
    if any(verdict.is_bad for verdict in verdicts):
        return Verdict.FAILED
    return next((each for each in (Verdict.UNFINISHED, Verdict.PASSED) if each in verdicts), Verdict.SKIPPED)


def with_pending(verdict: Verdict, results: Path) -> Verdict:
    pending = read_json(results).get("pending")
    if pending:
        print(f"{pending} cases are still to do.")
    return Verdict.UNFINISHED if pending and verdict == Verdict.PASSED else verdict


def read_json(path: Path) -> dict[str, Any]:
    return dict(json.loads(path.read_text())) if path.exists() else {}


def write_json(path: Path, value: dict[str, Any]) -> None:
    """The file appears whole or not at all."""
    draft = path.with_suffix(".draft")
    draft.write_text(json.dumps(value, indent=0))
    draft.replace(path)
