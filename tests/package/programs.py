"""Running builds and programs as a user would, away from the checkout."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from gpu import DIGITS, ROOT

BUILD = Path(os.environ.get("CONVOLT_BUILD_DIR", ROOT / "build"))
READ = " 0 1 2 3 4 5 6 7 8 9"


def cached(name):
    """A setting of the main build."""
    return re.search(rf"^{name}:\w+=(.*)$", (BUILD / "CMakeCache.txt").read_text(), re.MULTILINE)[1]


CUDA_INCLUDE = Path(cached("CONVOLT_CUDA_INCLUDE"))
SIMULATOR = {"LD_LIBRARY_PATH": f"{BUILD}/sim"}
# An installed C++ library looks for NVRTC where the system keeps libraries, so it is told of ours.
SIMULATOR_AND_NVRTC = {"LD_LIBRARY_PATH": f"{BUILD}/sim:{Path(cached('CONVOLT_NVRTC')).parent}"}
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}


def run(*command, folder, env=()):
    inherited = {
        name: value for name, value in os.environ.items() if name not in ("LD_LIBRARY_PATH", "PYTHONPATH")
    }
    result = subprocess.run(
        command, cwd=folder, env=inherited | dict(env), capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stdout[-5000:] + result.stderr[-5000:]
    return result.stdout


def copy_digits(folder):
    return shutil.copytree(DIGITS, folder, dirs_exist_ok=True)


def assert_the_command_reads_digits(command, folder, simulator):
    files = [
        "net.txt",
        "--weights",
        "weights.safetensors",
        "--input",
        "drawn.npy",
        "--top",
        "1",
        "--dtype",
        "f16",
    ]
    for device, env in (("cpu", NO_GPU), ("cuda", simulator)):
        lines = run(command, "run", *files, "--device", device, folder=folder, env=env).splitlines()
        assert [line.split()[1] for line in lines] == READ.split()


def assert_the_example_reads_digits(exact_buffers, folder):
    assert run(exact_buffers, ".", folder=folder, env=NO_GPU).endswith(f"CPU reads{READ}\n")
    assert run(exact_buffers, ".", folder=folder, env=SIMULATOR_AND_NVRTC).endswith(
        f"Simulated H100 reads{READ}\n"
    )
