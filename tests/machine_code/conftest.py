import json
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest
from gpu import ROOT
from listing import Listing
from rules import hazards_of


def examined(line):
    kernel = SimpleNamespace(**json.loads(line))
    listing = Listing.of_cubin(kernel.path)
    kernel.hazards = hazards_of(listing)
    kernel.opcodes = [each.opcode for each in listing.code if each.opcode != "NOP"]
    kernel.waits = [int(each.operands[1], 16) for each in listing.code if each.is_a("WARPGROUP.DEPBAR")]
    return kernel


@pytest.fixture(scope="session")
def compiled(tmp_path_factory):
    """The same kernels in the same order, from the "oldest" and the "newest" NVRTC that users get."""
    kernels = {}
    for age in ("oldest", "newest"):
        libraries = ROOT / f".deps/nvrtc-{age}/nvidia/cu13/lib"
        lines = subprocess.run(
            [ROOT / "build/tests/dump_kernels", tmp_path_factory.mktemp(age)],
            env={**os.environ, "LD_LIBRARY_PATH": str(libraries)},
            check=True,
            stdout=subprocess.PIPE,
        ).stdout.splitlines()
        with ProcessPoolExecutor() as pool:
            kernels[age] = list(pool.map(examined, lines))
        version = next(libraries.glob("libnvrtc-builtins.so.*")).name.partition(".so.")[2]
        assert all(kernel.log.startswith(f"NVRTC {version}\n") for kernel in kernels[age])
    return kernels
