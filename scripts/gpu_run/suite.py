"""`convolt check` and `convolt bench` over the suite, started again after each hang or fault."""

import time
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from .records import Verdict, with_pending
from .stay import Stay, Word


def command_on_suite(stay: Stay, command: str) -> list[Word]:
    words: list[Word] = [stay.build / "convolt", command, stay.options.suite.resolve()]
    for name in ("filter", "mode", "batch"):
        if value := getattr(stay.options, name):
            words += [f"--{name}", value]
    return words


class Note:
    """The file in which convolt names the case and the step that it is about to run."""

    def __init__(self, results: Path, patience: float) -> None:
        self.path = results.with_name(f"{results.name}.running")
        self._patience = patience

    def is_new_since(self, start: float) -> bool:
        return self.path.exists() and self.path.stat().st_mtime >= start

    def is_stuck(self, start: float) -> bool:
        try:
            step = self.path.read_bytes().split(b"\n")[1]
            written = self.path.stat().st_mtime
        except FileNotFoundError:
            return False
        return step != b"its set-up" and start <= written < time.time() - self._patience


def over_suite(stay: Stay, words: Sequence[Word], results: Path, settings: dict[str, str]) -> Verdict:
    """Each start leaves out the step that ended the one before, so this comes to an end."""
    note = Note(results, stay.options.patience)
    while stay.left() > 0:
        start = time.time()
        verdict = stay.logged([*words, *stay.keeping(results)], partial(note.is_stuck, start), settings)
        if not note.is_new_since(start):
            return with_pending(verdict, results)
        if verdict == Verdict.UNFINISHED:
            note.path.unlink()  # The step was cut short, and is not to blame.
        elif verdict == Verdict.HUNG:
            with note.path.open("a") as message:
                message.write(", since it hung")
    return Verdict.UNFINISHED


def against(stay: Stay) -> list[Word]:
    return ["--against", "reference" if stay.options.simulator else "cudnn"]


def check(stay: Stay) -> Verdict:
    return over_suite(stay, command_on_suite(stay, "check") + against(stay), stay.output / "check.json", {})


def bench(stay: Stay) -> Verdict:
    plans: list[Word] = ["--plans", stay.options.plans.resolve()] if stay.options.plans else []
    words = command_on_suite(stay, "bench") + against(stay) + plans
    return over_suite(stay, words, stay.output / "bench.json", {})
