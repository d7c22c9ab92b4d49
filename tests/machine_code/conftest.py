import json
import os
import subprocess
from concurrent.futures import ProcessPoolExecutor
from types import SimpleNamespace

import pytest
from gpu import ROOT
from listing import listings_of
from rules import hazards_of

BATCH = 64


def examined(lines):
    kernels = [SimpleNamespace(**json.loads(line)) for line in lines]
    for kernel, listing in zip(kernels, listings_of(kernel.path for kernel in kernels), strict=True):
        listing.has_constant_weights = kernel.constant_weights
        kernel.hazards = hazards_of(listing)
        kernel.opcodes = [each.opcode for each in listing.code if each.opcode != "NOP"]
        kernel.waits = [int(each.operands[1], 16) for each in listing.code if each.is_a("WARPGROUP.DEPBAR")]
        kernel.has_a_in_registers = any(e.is_a("HGMMA") and e.operands[1][0] == "R" for e in listing.code)
    return kernels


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
            batches = pool.map(examined, (lines[at : at + BATCH] for at in range(0, len(lines), BATCH)))
            kernels[age] = [kernel for batch in batches for kernel in batch]
        version = next(libraries.glob("libnvrtc-builtins.so.*")).name.partition(".so.")[2]
        assert all(kernel.log.startswith(f"NVRTC {version}\n") for kernel in kernels[age])
    return kernels
