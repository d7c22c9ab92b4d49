"""Holds every #include to the table of folders in docs/architecture.md."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
ROW = re.compile(r"^\| `([\w/]+/)` \|.*\| ([^|]*) \|$", re.MULTILINE)


def allowed_includes():
    """For each folder, those that its row names, and all that they may include in turn."""
    allowed = {}
    for folder, named in ROW.findall((ROOT / "docs/architecture.md").read_text()):
        allowed[folder] = set()
        for name in re.findall(r"`([\w/]+)`", named):
            # A row can name only rows above it, so there is no cycle.
            (other,) = (each for each in allowed if each != folder and f"/{each}".endswith(f"/{name}/"))
            allowed[folder] |= {other} | allowed[other]
    return allowed


def folder_of(path, rows):
    """The row that a file belongs to, and its folder. A row with NAME stands for each of several folders."""
    for row in sorted(rows, key=len, reverse=True):
        if match := re.match(row.replace("NAME", r"\w+"), path):
            return row, match[0]
    return None, None


def fault_of(path, included, allowed):
    row, folder = folder_of(path, allowed)
    other_row, other = folder_of(re.sub("^convolt/", "include/convolt/", included), allowed)
    if row is None:
        return "its folder is not in the table"
    if included.endswith(".cuh") and not path.endswith(".cuh"):
        return "only device code may include a .cuh file"
    is_of_another_family = (
        "NAME" in row and "NAME" in str(other_row) and Path(other).name != Path(folder).name
    )
    if other != folder and (other_row not in allowed[row] or is_of_another_family):
        return f"{folder} may not include {other or included}"
    return None


def main():
    allowed = allowed_includes()
    folders = ["include", "cuda", "host", "python", "tools", "bench"]
    listed = ["git", "ls-files", "--cached", "--others", "--exclude-standard", *folders]
    faults = [
        f"{path} includes {included}: {fault} (see docs/architecture.md)"
        for path in subprocess.check_output(listed, cwd=ROOT, text=True).splitlines()
        if path.endswith((".cpp", ".hpp", ".cuh"))
        for included in re.findall(r'^#include "(.*)"', (ROOT / path).read_text(), re.MULTILINE)
        if (fault := fault_of(path, included, allowed))
    ]
    sys.exit("\n".join(faults) or None)


if __name__ == "__main__":
    main()
