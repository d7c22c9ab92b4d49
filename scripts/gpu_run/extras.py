"""The steps that come after the suite and the tests."""

import re
import shutil
import sys

from . import ROOT
from .records import Verdict, read_json, with_pending, worst
from .stay import Stay, Word
from .suite import command_on_suite


def without_barred(stay: Stay) -> dict[str, str]:
    """The families that the suite had to bar would take these steps down too."""
    barred = read_json(stay.output / "bench.json").get("barred", [])
    skipped = [stay.environment.get("CONVOLT_SKIP_FAMILIES"), *barred]
    return {"CONVOLT_SKIP_FAMILIES": ",".join(filter(None, skipped))}


def networks(stay: Stay) -> Verdict:
    results = stay.output / "networks.json"
    command: list[Word] = [sys.executable, ROOT / "bench/networks.py", "--convolt", stay.build / "convolt"]
    words = [*command, *stay.keeping(results), *stay.options.networks.split()]
    return with_pending(stay.logged(words, settings=without_barred(stay)), results)


def host(stay: Stay) -> Verdict:
    layers = "|".join(re.escape(part) for part in (stay.options.filter or "/").split(","))
    command: list[Word] = [
        stay.build / "bench/convolt_bench",
        stay.options.suite.resolve(),
        f"--benchmark_filter=^host/|^one_call.*({layers}).*/1/f16-nhwc",
        f"--benchmark_out={stay.output / 'host.json'}",
    ]
    return stay.once("host", command, without_barred(stay))


def sanitize(stay: Stay) -> Verdict:
    """Classes take turns, so a short budget meets each family."""
    sanitizer = shutil.which("compute-sanitizer")
    if not sanitizer or stay.options.simulator:
        print("This needs compute-sanitizer and a real GPU.")
        return Verdict.SKIPPED
    check = [*command_on_suite(stay, "check"), "--against", "reference", "--budget", "30"]
    check += [] if stay.options.batch else ["--batch", "1"]
    # The processes that compile for it use no GPU.
    options = ["--target-processes", "application-only", "--error-exitcode", "1"]
    return worst(
        [
            stay.once(tool, [sanitizer, "--tool", tool, *options, *check], {"CONVOLT_LINEINFO": "1"})
            for tool in ("memcheck", "racecheck", "synccheck")
        ]
    )
