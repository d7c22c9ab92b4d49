import os
import pickle
import subprocess
import sys

import pytest
from gpu import DIGITS

import convolt


def python(*arguments, **settings):
    return subprocess.run(
        [sys.executable, *arguments], env=os.environ | settings, capture_output=True, text=True, check=False
    )


def test_importing_and_planning_load_nothing_heavy():
    code = """
import sys, convolt
convolt.plan("Conv2d(1, 2, 3)", (1, 1, 8, 8))
print([name for name in ("numpy", "torch") if name in sys.modules])
print([name for name in ("libcuda", "libnvrtc", "libcudnn") if name in open("/proc/self/maps").read()])
"""
    assert python("-c", code).stdout == "[]\n[]\n"


def test_the_command_passes_on_its_output_and_status():
    assert "9216" in python("-m", "convolt", "plan", DIGITS / "net.txt", "--shape", "1,1,28,28").stdout
    assert python("-m", "convolt", "plan", "missing.txt").returncode == 2
    assert python("-m", "convolt", "--version").stdout.strip() == convolt.__version__


def test_with_no_gpu_auto_warns_and_cuda_fails():
    code = f"""
import convolt, numpy
x = numpy.load("{DIGITS}/drawn.npy")[7:8]
files = "{DIGITS}/net.txt", "{DIGITS}/weights.safetensors"
print(convolt.device_count(), convolt.load(*files)(x).argmax())
convolt.load(*files, device="cuda")(x)
"""
    result = python("-c", code, CONVOLT_SIM_DEVICES="0", CUDA_VISIBLE_DEVICES="")
    assert result.stdout == "0 7\n"
    assert "running on the CPU" in result.stderr
    assert "convolt.MachineError" in result.stderr


def test_errors_are_ordinary_exceptions_that_cross_processes():
    with pytest.raises(ValueError, match="Conv9d") as caught:
        convolt.plan("Conv9d(1, 2, 3)", (1, 1, 8, 8))
    copy = pickle.loads(pickle.dumps(caught.value))
    assert type(copy) is convolt.InputError
    assert isinstance(copy, convolt.Error)
    assert copy.args == caught.value.args
