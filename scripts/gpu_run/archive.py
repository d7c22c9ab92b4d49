"""What goes to the GPU machine, and what is kept of its results."""

import argparse
import re
import shutil
import subprocess
import tarfile
import tempfile
from pathlib import Path

from . import ROOT, gtests
from .records import read_json

SOURCES = ["scripts/gpu", "scripts/gpu_run", "bench", "cuda", "docs", "examples", "tests/data"]
# Any machine has these, and its own suit its driver.
SYSTEM_LIBRARIES = re.compile(r"lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+)\.so")


def pack(options: argparse.Namespace) -> int:
    if not options.built:
        subprocess.run([ROOT / "scripts/build", "all"], check=True)
    build: Path = options.build
    programs = [build / "convolt", build / "bench/convolt_bench", *gtests.programs(build)]
    linked = subprocess.run(["ldd", *programs], check=True, capture_output=True, text=True).stdout
    libraries = dict(re.findall(r"(\S+) => (/.*) \(", linked))
    archive: Path = options.archive or build / "convolt-gpu.tar.gz"
    with tempfile.TemporaryDirectory(dir=archive.parent) as scratch:
        draft, stripped = Path(scratch, "draft"), Path(scratch, "stripped")
        with tarfile.open(draft, "w:gz", compresslevel=1, dereference=True) as tar:
            for source in SOURCES:
                tar.add(ROOT / source, f"convolt-gpu/{source}")
            for program in programs:
                subprocess.run(["strip", "-o", stripped, program], check=True)
                tar.add(stripped, f"convolt-gpu/build/{program.relative_to(build)}")
            for name, path in libraries.items():
                if not SYSTEM_LIBRARIES.match(name):
                    tar.add(path, f"convolt-gpu/build/lib/{name}")
        draft.replace(archive)
    print(f"{archive}: {archive.stat().st_size / 1e6:.0f} MB")
    return 0


def keep(options: argparse.Namespace) -> int:
    files = {
        suffix: options.folder / name for suffix, name in (("", "bench.json"), ("-networks", "networks.json"))
    }
    found = {suffix: results for suffix, file in files.items() if (results := read_json(file))}
    if not found:
        raise ValueError(f"{options.folder} has no bench.json or networks.json")
    for suffix, results in found.items():
        if not results.get("device"):
            raise ValueError(f"{files[suffix]} names no GPU, since nothing in it ran")
        if results.get("simulated"):
            raise ValueError(f"{files[suffix]} holds the simulator's times, which say nothing about a GPU")
    for suffix, results in found.items():
        card = re.search(r"[A-Z]+ ?\d+\w*", results["device"])
        name = re.sub(r"\W", "", card[0] if card else results["device"]).lower()
        target = ROOT / "bench/results" / f"{name}{suffix}.json"
        target.parent.mkdir(exist_ok=True)
        shutil.copyfile(files[suffix], target)
        print(f"{target}: {len(results['cases'])} cases, {results.get('pending', 0)} pending")
        if barred := results.get("barred"):
            print(f"They lack {', '.join(barred)}, which kept hanging or faulting.")
    return 0
