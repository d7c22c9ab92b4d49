"""The little of CUDA's driver API that the Python tests need, on the simulated GPU or a real one."""

import contextlib
import ctypes
import functools
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DIGITS = ROOT / "examples/digits"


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
