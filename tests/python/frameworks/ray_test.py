import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from gpu import DIGITS, ROOT

import convolt

# Ray finds no simulated GPU for itself. Waiting for both actors makes sure that each gets work.
LOCAL_RAY = """
import runpy, sys, ray
ray.init("local", num_cpus=2, num_gpus=2, include_dashboard=False, object_store_memory=100 << 20)
ray.data.DataContext.get_current().wait_for_min_actors_s = 120
sys.argv.pop(0)
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.mark.skipif(convolt.device_count() < 2, reason="needs two GPUs, which may be simulated")
def test_two_workers_read_the_digits():
    # A short path, as Ray puts sockets in it.
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        # Without this file Ray asks the clouds' metadata services where it is, even with statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("max_workers: 0\n")
        on_loopback = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        result = subprocess.run(
            [sys.executable, "-c", LOCAL_RAY, ROOT / "examples/ray/batch_inference.py", DIGITS],
            env=os.environ | on_loopback | {"HOME": home, "RAY_TMPDIR": home},
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )
    assert result.returncode == 0, result.stderr
    rows = re.findall(r"image (\d) is a (\d), by GPU (\d)", result.stdout)
    assert [(image, digit) for image, digit, _ in rows] == [(str(i), str(i)) for i in range(10)]
    assert {gpu for *_, gpu in rows} == {"0", "1"}
