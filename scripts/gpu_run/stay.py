"""One stay on the GPU machine: its deadline, its output folder, and commands that may hang."""

import argparse
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import IO

from . import ROOT
from .records import Verdict, read_json, write_json

Word = str | Path
# Work on the host, such as compiling, may be silent for this many times as long as a kernel.
HOST_PATIENCE = 9


def environment(build: Path, simulator: Path | None) -> dict[str, str]:
    """With the packed libraries, and the NVRTC and cuDNN of this Python's wheels."""
    wheels = [Path(site, "nvidia", name, "lib") for site in sys.path for name in ("cu13", "cudnn")]
    folders = [str(f.resolve()) for f in (simulator, build / "lib", *wheels) if f and f.is_dir()]
    path = os.pathsep.join(filter(None, [*folders, os.environ.get("LD_LIBRARY_PATH")]))
    # Only the simulator needs line information, which is most of a cubin.
    defaults = {} if simulator else {"CONVOLT_LINEINFO": "0"}
    ours = {"LD_LIBRARY_PATH": path, "CONVOLT_SOURCE_DIR": str(ROOT), "PYTHONUNBUFFERED": "1"}
    return {**defaults, **os.environ, **ours}


def gist(lines: list[str]) -> list[str]:
    summary = next((i for i, line in enumerate(lines) if line.startswith("geometric mean")), None)
    chosen = lines[-3:] if summary is None else [*lines[summary : summary + 30], "...", *lines[-2:]]
    return [line[:200] for line in chosen]


class Stay:
    """Whatever it finishes is in the output folder at once."""

    def __init__(self, options: argparse.Namespace) -> None:
        self.options = options
        self._end: float = time.monotonic() + options.budget
        self._deadline: float = self._end
        self.build: Path = options.build.resolve()
        self.output: Path = options.output.resolve()
        self.output.mkdir(parents=True, exist_ok=True)
        for earlier in options.resume.iterdir() if options.resume else []:
            if not (self.output / earlier.name).exists():
                shutil.copyfile(earlier, self.output / earlier.name)
        self.environment = environment(self.build, options.simulator)
        recorded = {name: Verdict(each) for name, each in read_json(self.output / "verdicts.json").items()}
        self.verdicts = {name: each for name, each in recorded.items() if not (options.retry and each.is_bad)}
        self.log = (self.output / "log.txt").open("a+", errors="replace")
        self._retried: set[Path] = set()

    def allow(self, share: float) -> None:
        """The next step may take this share of the whole budget."""
        self._deadline = min(self._end, time.monotonic() + share * self.options.budget)

    def left(self) -> float:
        return self._deadline - time.monotonic()

    def keeping(self, results: Path) -> list[Word]:
        """The options of a command that keeps results as they come. They leave time for its last case."""
        retry = self.options.retry and results not in self._retried
        self._retried.add(results)
        seconds = max(0, self.left() - min(10, self.left() / 2))
        return ["--results", results, "--budget", f"{seconds:.1f}", *["--retry"] * retry]

    def record(self, name: str, verdict: Verdict) -> None:
        if verdict != Verdict.UNFINISHED:
            self.verdicts[name] = verdict
            write_json(self.output / "verdicts.json", self.verdicts)

    def watch(
        self,
        command: Sequence[Word],
        log: IO[str],
        is_stuck: Callable[[], bool] = lambda: False,
        settings: dict[str, str] | None = None,
    ) -> Verdict:
        """Runs a command. It has hung once it `is_stuck`, or is silent for longer than compiling takes."""
        if self.left() <= 0:
            return Verdict.UNFINISHED
        print("$", *command, file=log, flush=True)
        process = subprocess.Popen(
            command,
            cwd=ROOT,
            env=self.environment | (settings or {}),
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            process_group=0,
        )
        try:
            while True:
                try:
                    return Verdict.PASSED if process.wait(timeout=0.1) == 0 else Verdict.FAILED
                except subprocess.TimeoutExpired:
                    silence = time.time() - os.fstat(log.fileno()).st_mtime
                if silence > HOST_PATIENCE * self.options.patience or is_stuck():
                    print("It hung.", file=log, flush=True)
                    return Verdict.HUNG
                if self.left() <= 0:
                    return Verdict.UNFINISHED
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def logged(
        self,
        command: Sequence[Word],
        is_stuck: Callable[[], bool] = lambda: False,
        settings: dict[str, str] | None = None,
    ) -> Verdict:
        """Also prints the gist of what it said."""
        start = self.log.seek(0, os.SEEK_END)
        verdict = self.watch(command, self.log, is_stuck, settings)
        self.log.seek(start)
        print(*gist(self.log.read().splitlines()), sep="\n", flush=True)
        return verdict

    def once(self, name: str, command: Sequence[Word], settings: dict[str, str] | None = None) -> Verdict:
        if name not in self.verdicts:
            self.record(name, self.logged(command, settings=settings))
        return self.verdicts.get(name, Verdict.UNFINISHED)
