"""CUTLASS's convolutions are right on hardware, so where they are exact on the simulator, it reads the ISA as
NVIDIA does: the walk of an im2col load, its corners, oversized boxes and shared multicasts."""

import ctypes
import hashlib
import itertools
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gpu import ROOT, call, make, use_first_gpu

WHEELS = ROOT / ".deps/cutlass"
SOURCE = Path(__file__).with_name("convolutions.cu")
SEED = int(os.environ.get("CONVOLT_TEST_SEED", "1"))
CASES = 25 * int(os.environ.get("CONVOLT_TEST_EFFORT", "1"))
ALL = slice(None)


class Layer(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_int * 5) for name in ("image", "filter")),
        *((name, ctypes.c_int * 3) for name in ("pad_begin", "pad_end", "stride", "dilation")),
        *((name, ctypes.c_uint64) for name in "xwy"),
    )


class Launch(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_uint * 3) for name in ("grid", "cluster")),
        *((name, ctypes.c_uint) for name in ("threads", "shared_bytes")),
        ("params", ctypes.c_ubyte * 2048),
    )


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("sizes", ctypes.c_uint * 7),
        *((name, ctypes.c_void_p) for name in ("stream", "attributes")),
        ("count", ctypes.c_uint),
    )


@pytest.fixture(scope="module")
def cutlass():
    """The host library and the loaded module. They are built once for each text of the source."""
    folder = ROOT / "build/cutlass" / hashlib.sha256(SOURCE.read_bytes()).hexdigest()[:16]
    library = folder / "convolutions.so"
    if not library.exists():
        folder.mkdir(parents=True, exist_ok=True)
        toolkit = WHEELS / "nvidia/cu13"
        options = (
            "-std=c++17 -gencode=arch=compute_90a,code=sm_90a -lineinfo -DNDEBUG --expt-relaxed-constexpr -w "
            "-DCUTLASS_ENABLE_DIRECT_CUDA_DRIVER_CALL -shared -Xcompiler=-fPIC --keep"
        )
        headers = [f"-I{WHEELS}/cutlass_library/source/{part}include" for part in ("", "tools/util/")]
        paths = [*headers, f"-L{toolkit}/lib", SOURCE, "-o", library]
        subprocess.run([toolkit / "bin/nvcc", *options.split(), *paths], cwd=folder, check=True)
    ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
    use_first_gpu()
    return ctypes.CDLL(library), make("cuModuleLoadData", library.with_suffix(".cubin").read_bytes())


def uploaded(values):
    address = make("cuMemAlloc_v2", values.nbytes)
    call("cuMemcpyHtoD_v2", address, values.ctypes, values.nbytes)
    return address


def run(cutlass, name, layer):
    library, module = cutlass
    launch = Launch()
    prepare = getattr(library, name)
    prepare.restype = ctypes.c_bool
    assert prepare(ctypes.byref(layer), ctypes.byref(launch)), "CUTLASS refuses the layer"
    kernel = make("cuModuleGetFunction", module, f"{name}_kernel".encode())
    max_dynamic_shared, cluster_dimension = 8, 4
    call("cuFuncSetAttribute", kernel, max_dynamic_shared, launch.shared_bytes)
    cluster = (ctypes.c_uint * 18)(cluster_dimension, 0, *launch.cluster)
    sizes = (*launch.grid, launch.threads, 1, 1, launch.shared_bytes)
    config = LaunchConfig(sizes, None, ctypes.addressof(cluster), 1)
    params = (ctypes.c_void_p * 1)(ctypes.addressof(launch.params))
    call("cuLaunchKernelEx", ctypes.byref(config), kernel, params, None)
    call("cuCtxSynchronize")


def windows(outputs, kernel, stride, dilation):
    """Each tap, and the positions of the padded image that it meets."""
    for tap in itertools.product(*map(range, kernel)):
        starts = np.multiply(tap, dilation)
        yield (ALL, *tap), (ALL, *map(slice, starts, starts + (outputs - 1) * stride + 1, stride))


@pytest.mark.parametrize("case", range(CASES))
@pytest.mark.parametrize("name", ["forward_1d", "forward_2d", "forward_3d", "transposed_2d"])
def test_is_exact(cutlass, name, case):
    random = np.random.default_rng([SEED, case])
    rank, transposed = int(name[-2]), name.startswith("transposed")
    kernel, dilation = random.integers(1, 4, (2, rank))
    # CUTLASS has no strided transpose. Otherwise, TMA steps by up to 8.
    stride = np.ones(rank, int) if transposed else random.choice([1, 1, 2, 2, 3, 4, 5, 8], rank)
    extent = dilation * (kernel - 1) + 1
    begin, end = random.integers(0, extent, (2, rank))
    size = extent + random.integers(0, {1: 200, 2: 18, 3: 7}[rank], rank)
    outputs = (size + begin + end - extent) // stride + 1
    batch, channels, filters = random.integers(1, 4), *random.choice([8, 24, 64, 72], 2)

    image_shape = (batch, *size, channels)
    x = random.integers(-2, 3, (batch, *outputs, filters) if transposed else image_shape).astype(np.float32)
    w = random.integers(-2, 3, (filters, *kernel, channels)).astype(np.float32)
    padding = [(0, 0), *zip(begin, end, strict=True), (0, 0)]
    padded = np.pad(np.zeros(image_shape, np.float32) if transposed else x, padding)
    expected = np.zeros((batch, *outputs, filters), np.float32)
    for tap, met in windows(outputs, kernel, stride, dilation):
        if transposed:
            padded[met] += x @ w[tap]
        else:
            expected += padded[met] @ w[tap].T
    if transposed:
        expected = padded[(ALL, *map(slice, begin, begin + size))]

    y = np.full(expected.shape, np.nan, np.float32)
    addresses = [uploaded(values) for values in (x.astype(np.float16), w.astype(np.float16), y)]
    run(cutlass, name, Layer(*map(tuple, (image_shape, w.shape, begin, end, stride, dilation)), *addresses))
    call("cuMemcpyDtoH_v2", y.ctypes, addresses[2], y.nbytes)
    np.testing.assert_array_equal(y, expected)
