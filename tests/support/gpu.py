"""The little of CUDA's driver API that the Python tests need, on the simulated GPU or a real one."""

import contextlib
import ctypes
import functools
import types
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples/digits"
RELEASES = sorted((ROOT / "tests/data/released").iterdir())


@functools.cache
def _driver():
    return ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    wide = [ctypes.c_uint64(value) if isinstance(value, int) else value for value in arguments]
    status = getattr(_driver(), name)(*wide)
    assert status == 0, f"{name} gave {status}"


def make(name, *arguments, last=False):
    """Calls a function that gives a handle through its first argument, or its last."""
    handle = ctypes.c_uint64()
    call(name, *((*arguments, ctypes.byref(handle)) if last else (ctypes.byref(handle), *arguments)))
    return handle.value


def use_first_gpu():
    call("cuInit", 0)
    call("cuCtxSetCurrent", make("cuDevicePrimaryCtxRetain", 0))


def new_stream():
    use_first_gpu()
    return make("cuStreamCreate", 1)


def free_bytes():
    use_first_gpu()
    return make("cuMemGetInfo_v2", ctypes.byref(ctypes.c_uint64()))


def driver_counters():
    """DriverCounters of tests/sim/probe.hpp. On a real GPU, it skips the test."""
    if not hasattr(_driver(), "convolt_sim_read_driver_counters"):
        pytest.skip("needs the simulated GPU")
    names = (
        "allocations",
        "streams",
        "graphs",
        "captures",
        "device_waits",
        "dependent_launches",
        "live_objects",
    )
    values = (ctypes.c_int64 * len(names))()
    _driver().convolt_sim_read_driver_counters(values)
    return types.SimpleNamespace(**dict(zip(names, values, strict=True)))


class Graph:
    """Work that is captured does not run until `replay`, which shows that it went on that stream."""

    def __init__(self):
        self.stream = new_stream()

    @contextlib.contextmanager
    def capture(self):
        call("cuStreamBeginCapture_v2", self.stream, 0)
        try:
            yield self.stream
        finally:
            graph = make("cuStreamEndCapture", self.stream, last=True)
        self._executable = make("cuGraphInstantiateWithFlags", graph, 0)

    def replay(self):
        call("cuGraphLaunch", self._executable, self.stream)
        call("cuStreamSynchronize", self.stream)


class Foreign:
    """Another library's array on the GPU: it has DLPack and a shape, and notes the streams asked of it."""

    def __init__(self, array):
        self._array = array
        self.shape = array.shape
        self.streams = []

    def __dlpack__(self, *, stream=None):
        self.streams.append(stream)
        return self._array.__dlpack__(stream=stream)

    def __dlpack_device__(self):
        return self._array.__dlpack_device__()


class Managed:
    """A copy of a float32 NumPy array in managed memory, as DLPack describes that: kind 13, number 0."""

    def __init__(self, values):
        import numpy as np

        use_first_gpu()
        address = make("cuMemAllocManaged", values.nbytes, 1)
        self.values = np.ctypeslib.as_array((ctypes.c_float * values.size).from_address(address)).reshape(
            values.shape
        )
        self.values[...] = values
        self.shape = values.shape

    def __dlpack__(self, *, stream=None):
        capsule = self.values.__dlpack__()
        pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        # The kind of device follows the data's address.
        ctypes.c_int32.from_address(tensor + 8).value = 13
        return capsule

    def __dlpack_device__(self):
        return 13, 0
