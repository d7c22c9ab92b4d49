"""Times several edits of the kernels against the built-in ones, with no rebuild."""

import hashlib
import tempfile
from pathlib import Path
from statistics import geometric_mean
from typing import Any

from .records import Verdict, read_json, worst, write_json
from .stay import Stay
from .suite import command_on_suite, over_suite

BUILT_IN = "built in"


def label(folder: Path) -> str:
    """It changes with the sources, so that a folder which was edited again is timed again."""
    sources = sorted(path for path in (folder / "cuda").rglob("*") if path.is_file())
    if not sources:
        raise ValueError(f"{folder} has no cuda folder with kernel sources")
    digest = hashlib.sha256()
    for path in sources:
        digest.update(bytes(path.relative_to(folder)) + path.read_bytes())
    return f"{folder.resolve().name} {digest.hexdigest()[:8]}"


def right_times(results: dict[str, Any]) -> dict[str, float]:
    rows = [row for row in results.get("cases", []) if not {"error", "without"} & row.keys()]
    return {row["id"]: row["us"] for row in rows}


def table(edits: dict[str, Any]) -> str:
    built_in = right_times(edits.get(BUILT_IN, {}))
    lines = [f"{'kernels':32}{'cases':>6}{'failed':>8}{'speed-up':>10}"]
    for name, results in edits.items():
        times = right_times(results)
        ratios = [built_in[case] / us for case, us in times.items() if case in built_in]
        mean = f"{geometric_mean(ratios):.3f}" if ratios else "-"
        lines.append(f"{name:32}{len(ratios):6}{len(results['cases']) - len(times):8}{mean:>10}")
    return "\n".join(lines)


def edits(stay: Stay) -> Verdict:
    if not stay.options.kernels:
        print("This needs --kernels.")
        return Verdict.SKIPPED
    folders = {BUILT_IN: ""} | {label(folder): str(folder.resolve()) for folder in stay.options.kernels}
    file = stay.output / "edits.json"
    found = read_json(file)
    verdicts = []
    for name, folder in folders.items():
        with tempfile.TemporaryDirectory() as scratch:
            results = Path(scratch, "results.json")
            if name in found:
                write_json(results, found[name])
            words = [*command_on_suite(stay, "bench"), "--against", "reference"]
            verdicts.append(over_suite(stay, words, results, {"CONVOLT_KERNEL_DIR": folder}))
            if results.exists():
                found[name] = read_json(results)
                write_json(file, found)
    print(table(found))
    return worst(verdicts)
