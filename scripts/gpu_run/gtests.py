"""The C++ tests that use a GPU, each in a process of its own, since a fault spoils a process for good."""

import os
import re
import subprocess
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, as_completed
from itertools import zip_longest
from pathlib import Path

from .records import Verdict, worst
from .stay import Stay, Word

NEED_NO_GPU = {"import", "io", "reference", "shape", "sim", "suite_compiles", "suite_values"}
# These watch the GPU's free memory, or take much of it.
RUN_ALONE = re.compile("Memory|Leak|PastTwoTo")


def programs(build: Path) -> list[Path]:
    return [p for p in sorted(build.glob("tests/test_*")) if p.name.removeprefix("test_") not in NEED_NO_GPU]


def listed(stay: Stay) -> dict[str, Path]:
    """Each test's program. Suites take turns, so that a run which is cut short has some of each."""
    suites = []
    for program in programs(stay.build):
        command: list[Word] = [program, "--gtest_list_tests", f"--gtest_filter={stay.options.tests}"]
        listing = subprocess.run(command, env=stay.environment, check=True, stdout=subprocess.PIPE, text=True)
        for suite, lines in re.findall(r"^(\S+\.)(?:  #.*)?\n((?:  .*\n)+)", listing.stdout, re.MULTILINE):
            suites.append([(suite + line.split()[0], program) for line in lines.splitlines()])
    return dict(test for tests in zip_longest(*suites) for test in tests if test)


def run_one(stay: Stay, program: Path, test: str) -> tuple[Verdict, str]:
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        verdict = stay.watch([program, f"--gtest_filter={test}"], log)
        log.seek(0)
        said = log.read()
    return Verdict.SKIPPED if verdict == Verdict.PASSED and "[  SKIPPED ]" in said else verdict, said


def run_together(stay: Stay, tests: dict[str, Path], processes: int) -> None:
    with ThreadPoolExecutor(processes) as pool:
        running = {pool.submit(run_one, stay, program, test): test for test, program in tests.items()}
        for finished in as_completed(running):
            verdict, said = finished.result()
            stay.record(running[finished], verdict)
            if verdict.is_bad:
                print(said[-20_000:], file=stay.log, flush=True)
                print(f"{running[finished]}: {verdict}", flush=True)


def tests(stay: Stay) -> Verdict:
    every = listed(stay)
    fresh = {test: program for test, program in every.items() if test not in stay.verdicts}
    alone = {test: program for test, program in fresh.items() if RUN_ALONE.search(test)}
    run_together(stay, {test: fresh[test] for test in fresh if test not in alone}, os.cpu_count() or 1)
    run_together(stay, alone, 1)
    counts = Counter(stay.verdicts.get(test, Verdict.UNFINISHED) for test in every)
    print(", ".join(f"{count} {verdict}" for verdict, count in sorted(counts.items())))
    return worst(counts)
