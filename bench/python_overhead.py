"""What convolt costs the host from Python: its import, its size, and a call beside PyTorch's own.

With a GPU, both sides queue a tiny layer. Without one, give it a driver that queues nothing:

    scripts/build convolt_python convolt_shared convolt_idle
    LD_LIBRARY_PATH=build/idle PYTHONPATH=build/python .deps/frameworks/bin/python bench/python_overhead.py

convolt then takes its GPU path with CPU tensors, less the driver's time and CUDA's allocator, and PyTorch
computes the same tiny layer on the CPU. That bounds our own share, and is not a comparison on CUDA.
"""

import functools
import statistics
import subprocess
import sys
import timeit
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torchvision
from torch.nn import functional

import convolt
from convolt import _core
from convolt.torch import _backend, _calls


def import_ms() -> float:
    code = "import time; start = time.perf_counter(); import convolt; print(time.perf_counter() - start)"
    return 1e3 * statistics.median(
        float(subprocess.check_output([sys.executable, "-c", code])) for _ in range(9)
    )


def call_us(call: Callable[[], object], settle: Callable[[], object], burst: int = 100) -> float:
    """The best of many bursts, each too short to fill the GPU's queue."""
    call()
    return 1e6 * min(timeit.repeat(call, settle, number=burst, repeat=200)) / burst


class Unmoved(torch.nn.Module):
    """Layers that stay with PyTorch, in a `forward` that `accelerate` has to watch."""

    def __init__(self) -> None:
        super().__init__()
        self.norm = torch.nn.BatchNorm2d(2).eval()

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return functional.relu(self.norm(x))


def show_backend(device: str, settle: Callable[[], object]) -> None:
    """PyTorch's own share is that of a backend which only returns a tensor."""
    model = torchvision.models.resnet50().eval().to(device, torch.half)
    x = torch.zeros(1, 3, 224, 224, device=device, dtype=torch.half)
    backends: dict[str, Callable[..., Any]] = {
        "PyTorch's guards alone": lambda *_: lambda *_: (x,),
        "frozen": functools.partial(_backend.backend, options={"frozen": True}),
        "not frozen": _backend.backend,
    }
    print("us a call of a compiled ResNet-50")
    for name, backend in backends.items():
        torch.compiler.reset()
        call = functools.partial(torch.compile(model, backend=backend), x)
        print(f"{name:<24}{call_us(call, settle, 5):8.1f}")


def main() -> None:
    print(f"import convolt: {import_ms():.1f} ms")
    for path in (Path(_core.__file__), Path(__file__).parents[1] / "build/host/libconvolt.so"):
        if path.exists():
            print(f"{path.name}: {path.stat().st_size / 1e6:.1f} MB")

    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        device = "cuda" if torch.cuda.is_available() else "cpu"
    if device == "cpu":
        if "/idle/libcuda" not in ((_core.device_count() and Path("/proc/self/maps").read_text()) or ""):
            raise SystemExit("Calls need a GPU or the idle driver; see the top of this file.")
        torch.set_num_threads(1)
        own_stream_of = _calls.stream_of
        _calls.stream_of = lambda x: own_stream_of(x) or 0
    settle = torch.cuda.synchronize if device == "cuda" else lambda: None

    x, w, b = (torch.zeros(shape, device=device) for shape in ((1, 2, 4, 4), (2, 2, 3, 3), (2,)))
    theirs = torch.nn.Conv2d(2, 2, 3, padding=1, device=device)
    ours = convolt.torch.accelerate(torch.nn.Conv2d(2, 2, 3, padding=1, device=device))
    watched, unwatched = convolt.torch.accelerate(Unmoved().to(device)), Unmoved().to(device)
    pairs: dict[str, list[Callable[[], object]]] = {
        "conv2d": [lambda: convolt.torch.conv2d(x, w, b, 1, 1), lambda: functional.conv2d(x, w, b, 1, 1)],
        "  with lists": [
            lambda: convolt.torch.conv2d(x, w, b, [1, 1], [1, 1]),
            lambda: functional.conv2d(x, w, b, [1, 1], [1, 1]),
        ],
        "max_pool2d": [lambda: convolt.torch.max_pool2d(x, 2), lambda: functional.max_pool2d(x, 2)],
        "norm and ReLU": [lambda: watched(x), lambda: unwatched(x)],
        "Conv2d module": [lambda: ours(x), lambda: theirs(x)],
    }
    print(f"{'us a call':<24}{'convolt':>8}{'PyTorch on ' + device:>17}")

    def show(name: str, pair: list[Callable[[], object]]) -> None:
        print(f"{name:<24}{call_us(pair[0], settle):8.1f}{call_us(pair[1], settle):17.1f}")

    with torch.inference_mode():
        for name, pair in pairs.items():
            show(name, pair)
        with torch.autocast(device):
            show("  under autocast", pairs["Conv2d module"])
    show("  with gradients on", pairs["Conv2d module"])
    compiled = [torch.compile(module, backend="aot_eager") for module in (ours, theirs)]
    with torch.inference_mode():
        show("  compiled", [lambda: compiled[0](x), lambda: compiled[1](x)])
        show_backend(device, settle)


if __name__ == "__main__":
    main()
