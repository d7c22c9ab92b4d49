"""Compiles a Triton kernel for sm_90 with no GPU, and launches it through whichever libcuda.so.1 is found."""

import ctypes
from dataclasses import dataclass, field

import numpy as np
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource
from triton.experimental.gluon import GluonASTSource

cuda = ctypes.CDLL("libcuda.so.1")
BYTES = {"fp16": 2, "bf16": 2, "fp32": 4}


def call(name, *arguments):
    status = getattr(cuda, name)(*arguments)
    assert status == 0, f"{name} gave status {status}"


def make_context():
    context = ctypes.c_void_p()
    call("cuInit", 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)


def array_of(kind, values):
    """Triton lists the outermost dimension first, and the driver the innermost."""
    return (kind * len(values))(*reversed(values))


class Tensor:
    """Passed to a kernel as a pointer."""

    def __init__(self, values, dtype):
        self.host = np.ascontiguousarray(
            values, {"fp16": np.float16, "i32": np.uint32}.get(dtype, np.float32)
        )
        if dtype == "bf16":
            self.host = (self.host.view(np.uint32) >> 16).astype(np.uint16)
        self.dtype, self.address, self.size = (
            dtype,
            ctypes.c_uint64(),
            ctypes.c_size_t(self.host.nbytes),
        )
        call("cuMemAlloc_v2", ctypes.byref(self.address), self.size)
        call("cuMemcpyHtoD_v2", self.address, self.host.ctypes, self.size)

    def read(self):
        call("cuMemcpyDtoH_v2", self.host.ctypes, self.address, self.size)
        return self.host


@dataclass
class Descriptor:
    """Passed to a kernel as a tensor map; with corners, one for im2col."""

    tensor: Tensor
    block: list
    layout: object
    corners: tuple = ()
    steps: list = field(default_factory=lambda: [1, 1])

    def signature(self):
        mode, rank = ("_im2col", f",input_rank={self.tensor.host.ndim}") if self.corners else ("", "")
        return f"tensordesc{mode}<{self.tensor.dtype}{self.block}{rank},{self.layout!r}>"

    def arguments(self, meta):
        """`meta` has the box and the swizzle that the compiler chose."""
        host, box = self.tensor.host, meta["block_size"]
        room = ctypes.create_string_buffer(256)
        encoded = (ctypes.c_char * 128).from_buffer(room, -ctypes.addressof(room) % 128)
        shape = (
            [
                *(array_of(ctypes.c_int, corner) for corner in self.corners),
                *reversed(box),
            ]
            if self.corners
            else [array_of(ctypes.c_uint32, box)]
        )
        call(
            "cuTensorMapEncodeIm2col" if self.corners else "cuTensorMapEncodeTiled",
            *(encoded, host.itemsize // 2, host.ndim, self.tensor.address),
            *(
                array_of(ctypes.c_uint64, host.shape),
                array_of(ctypes.c_uint64, host.strides[:-1]),
            ),
            *(*shape, array_of(ctypes.c_uint32, self.steps), 0, meta["swizzle"], 0, 0),
        )
        return [
            encoded,
            *map(ctypes.c_int32, host.shape),
            *(ctypes.c_int64(stride // host.itemsize) for stride in host.strides),
        ]


def compile_kernel(function, arguments, constants, options):
    def kind(value):
        return (
            value.signature()
            if isinstance(value, Descriptor)
            else f"*{value.dtype}"
            if isinstance(value, Tensor)
            else "i32"
        )

    signature = dict(zip(function.arg_names, map(kind, arguments), strict=False)) | dict.fromkeys(
        constants, "constexpr"
    )
    aligned = {
        (i,): [["tt.divisibility", 16]] for i, value in enumerate(arguments) if isinstance(value, Tensor)
    }
    source = (GluonASTSource if function.is_gluon() else ASTSource)(function, signature, constants, aligned)
    return triton.compile(source, target=GPUTarget("cuda", 90, 32), options=options)


class LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("sizes", ctypes.c_uint * 7),
        ("stream", ctypes.c_void_p),
        ("attributes", ctypes.c_void_p),
        ("count", ctypes.c_uint),
    )


def run(function, arguments, constants, programs=1, **options):
    """Returns the kernel's PTX."""
    kernel = compile_kernel(function, arguments, constants, options)
    meta = kernel.metadata
    maps, values = iter(meta.tensordesc_meta or []), []
    for value in arguments:
        if isinstance(value, Descriptor):
            values += value.arguments(next(maps))
        else:
            values.append(value.address if isinstance(value, Tensor) else ctypes.c_int32(value))
    values += [ctypes.c_uint64(), ctypes.c_uint64()]  # Scratch buffers, unused.

    module, entry = ctypes.c_void_p(), ctypes.c_void_p()
    call("cuModuleLoadData", ctypes.byref(module), kernel.asm["cubin"])
    call("cuModuleGetFunction", ctypes.byref(entry), module, meta.name.encode())
    max_dynamic_shared, cluster_dimension = 8, 4
    call("cuFuncSetAttribute", entry, max_dynamic_shared, meta.shared)
    cluster = (ctypes.c_uint * 18)(cluster_dimension, 0, meta.num_ctas, 1, 1)
    config = LaunchConfig(
        (programs * meta.num_ctas, 1, 1, 32 * meta.num_warps, 1, 1, meta.shared),
        None,
        ctypes.addressof(cluster),
        1,
    )
    pointers = (ctypes.c_void_p * len(values))(*map(ctypes.addressof, values))
    call("cuLaunchKernelEx", ctypes.byref(config), entry, pointers, None)
    call("cuCtxSynchronize")
    return kernel.asm["ptx"]
