"""Time whole networks in f16: convolt, tuned, beside PyTorch at its best.

PyTorch gets folded batch norm, cudnn.benchmark, the faster of its memory formats and a CUDA graph, and its
time is the better of eager and torch.compile. Both sides replay run after run on the same buffers. So does
torch.compile(backend="convolt"), frozen and tuned, where the package is installed. Needs torch, torchvision
and onnx.
"""

import argparse
import copy
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import torch._inductor.config
import torchvision
from torch import nn
from torch.fx.experimental.optimization import fuse

# Of the largest output, between convolt in f16 and PyTorch in f32.
TOLERANCE = 0.02
# As in the suite, this is what a network that convolt fails counts as.
FAILED_SPEED_UP = 0.1
# A command of convolt's that takes longer has hung.
PATIENCE_SECONDS = 150

Row = dict[str, Any]

# Each time, in the order in which they are taken, and where its failure is kept.
ERRORS = {
    "us": "error",
    "torch_us": "torch_error",
    "backend_us": "backend_error",
    "compiled_us": "torch_error",
}


def digits() -> nn.Module:
    features = [nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 64, 3), nn.ReLU(), nn.MaxPool2d(2)]
    return nn.Sequential(*features, nn.Flatten(), nn.Linear(9216, 128), nn.ReLU(), nn.Linear(128, 10))


def two_convolutions(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        layers += [nn.Conv2d(channels, outputs, 3, padding=1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNetLevel(nn.Module):
    """One resolution of a U-Net, around all the coarser ones."""

    def __init__(self, inputs: int, width: int, levels_below: int) -> None:
        super().__init__()
        self.down = two_convolutions(inputs, width)
        below = (
            UNetLevel(width, 2 * width, levels_below - 1)
            if levels_below > 1
            else two_convolutions(width, 2 * width)
        )
        self.below = nn.Sequential(nn.MaxPool2d(2), below, nn.ConvTranspose2d(2 * width, width, 2, stride=2))
        self.up = two_convolutions(2 * width, width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skip = self.down(x)
        result: torch.Tensor = self.up(torch.cat([skip, self.below(skip)], 1))
        return result


def unet() -> nn.Module:
    return nn.Sequential(UNetLevel(3, 64, 4), nn.Conv2d(64, 2, 1))


def audio() -> nn.Module:
    """M5 of Dai et al., "Very deep convolutional neural networks for raw waveforms"."""
    layers: list[nn.Module] = []
    for inputs, outputs, kernel, stride in (
        (1, 128, 80, 4),
        (128, 128, 3, 1),
        (128, 256, 3, 1),
        (256, 512, 3, 1),
    ):
        layers += [
            nn.Conv1d(inputs, outputs, kernel, stride),
            nn.BatchNorm1d(outputs),
            nn.ReLU(),
            nn.MaxPool1d(4),
        ]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(512, 10))


@dataclass(frozen=True)
class Network:
    make: Callable[[], nn.Module]
    sample: tuple[int, ...]
    large_batch: int


NETWORKS = {
    "digits": Network(digits, (1, 28, 28), 1024),
    "resnet50": Network(torchvision.models.resnet50, (3, 224, 224), 256),
    "mobilenet_v2": Network(torchvision.models.mobilenet_v2, (3, 224, 224), 256),
    # With the default layer scale of 1e-6, a wrong block would not show in the output.
    "convnext_tiny": Network(lambda: torchvision.models.convnext_tiny(layer_scale=0.5), (3, 224, 224), 128),
    "unet": Network(unet, (3, 256, 256), 16),
    "audio": Network(audio, (1, 32000), 128),
}


def seeded(network: Network) -> nn.Module:
    """Batch norms take their statistics from random input, so that values neither vanish nor overflow."""
    torch.manual_seed(0)
    model = network.make().eval()
    for module in model.modules():
        if isinstance(module, nn.BatchNorm1d | nn.BatchNorm2d):
            module.momentum = 1.0
            # A deep network with random weights at full gain is chaotic, and would magnify any rounding.
            nn.init.constant_(module.weight, 0.5)
            nn.init.constant_(module.bias, 0.5)
            module.train()
    model(torch.randn(4, *network.sample))
    return model.eval()


def replayed_us(model: Callable[[torch.Tensor], torch.Tensor], x: torch.Tensor) -> float:
    """The median time of one run in a CUDA graph, with as many runs to a graph as convolt's timer has."""

    cuda: Any = torch.cuda  # Its events and streams have no types.

    def recorded(repeats: int) -> float:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph):
            for _ in range(repeats):
                model(x)
        graph.replay()
        events = [[cuda.Event(enable_timing=True) for _ in range(2)] for _ in range(11)]
        for start, end in events:
            start.record()
            graph.replay()
            end.record()
        torch.cuda.synchronize()
        return 1e3 * statistics.median(float(start.elapsed_time(end)) for start, end in events) / repeats

    # cuDNN's search and the compiler's work cannot be captured, so they come first.
    with cuda.stream(cuda.Stream()):
        for _ in range(3):
            model(x)
    torch.cuda.synchronize()
    return recorded(max(1, min(64, int(2000 / recorded(1)))))


def check(y: Any, expected: Any) -> float:
    error = float(np.abs(y - expected).max() / np.abs(expected).max())
    if not error <= TOLERANCE:
        raise ValueError(f"convolt's output is off by {error:.3g} of the largest")
    return error


def time_torch(model: nn.Module, shape: tuple[int, ...], column: str) -> float:
    torch.backends.cudnn.benchmark = True
    folded: Any = fuse(model).half().cuda()
    runs = []
    for layout in [torch.contiguous_format] + [torch.channels_last] * (len(shape) == 4):
        laid_out = copy.deepcopy(folded).to(memory_format=layout)
        x = torch.randn(shape, dtype=torch.half, device="cuda").contiguous(memory_format=layout)
        torch.cuda.synchronize()
        runs.append((replayed_us(laid_out, x), laid_out, x))
    best_us, best_model, best_x = min(runs, key=lambda run: run[0])
    if column == "torch_us":
        return best_us
    torch.compiler.reset()
    if column == "backend_us":
        ours = torch.compile(best_model, backend="convolt", options={"frozen": True, "tune": True})
        check(ours(best_x)[:2].float().cpu().numpy(), model(best_x[:2].float().cpu()).numpy())
        return replayed_us(ours, best_x)
    torch._inductor.config.freezing = True  # It may then treat the weights as constants.
    return replayed_us(torch.compile(best_model, dynamic=False), best_x)


def convolt(program: Path, command: str, *words: str | Path) -> str:
    arguments = [program, command, *words, "--dtype", "f16", "--device", "cuda"]
    done = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, timeout=PATIENCE_SECONDS)
    return done.stdout


def time_convolt(program: Path, model: nn.Module, shape: tuple[int, ...], folder: Path) -> Row:
    """It is tuned and timed, and then run once more to see that it gives PyTorch's answer."""
    x = torch.randn(2, *shape[1:])
    onnx = folder / "model.onnx"
    # With its sizes stated, `run` has the kernels that were timed.
    torch.onnx.export(model, (x[:1].expand(shape),), onnx, dynamo=False, input_names=["x"])
    layout = ["--layout", "nhwc" if len(shape) == 4 else "nchw"]
    sizes = ["--shape", ",".join(map(str, shape))]
    whole = ["--filter", "whole network", "--against", "reference", "--json"]
    results = json.loads(convolt(program, "bench", onnx, *sizes, *layout, *whole))

    which = np.arange(shape[0]) % len(x)
    np.save(folder / "x.npy", x.numpy()[which])
    files: list[str | Path] = ["--input", folder / "x.npy", "--output", folder / "y.npy"]
    convolt(program, "run", onnx, *layout, *files, "--batch", str(shape[0]))
    error = check(np.load(folder / "y.npy"), model(x).numpy()[which])
    timed = {key: results["network"][key] for key in ("us", "default_us")}
    machine = {key: results[key] for key in ("device", "simulated", "nvrtc") if key in results}
    return {**timed, "off_by": error, **machine}


def add_convolt(row: Row, model: nn.Module, shape: tuple[int, ...], program: Path) -> None:
    if skipped := os.environ.get("CONVOLT_SKIP_FAMILIES"):
        row["without"] = skipped
    try:
        with tempfile.TemporaryDirectory() as folder:
            row |= time_convolt(program, model, shape, Path(folder))
    except (subprocess.SubprocessError, ValueError, RuntimeError) as error:
        row["error"] = str(error)


def add_time(row: Row, column: str, program: Path) -> None:
    network = NETWORKS[row["name"]]
    model, shape = seeded(network), (row["batch"], *network.sample)
    if column == "us":
        add_convolt(row, model, shape, program)
        return
    try:
        row[column] = time_torch(model, shape, column)
        torch.cuda.empty_cache()
    except (RuntimeError, ValueError, AssertionError) as error:  # A build without CUDA asserts.
        row[ERRORS[column]] = str(error)


def missing_times(rows: list[Row], columns: list[str]) -> list[tuple[Row, str]]:
    """torch.compile is the slowest to start, so it comes after all else."""
    if any(row.get("simulated") for row in rows):
        columns = ["us"]
    missing = [
        (row, column) for row in rows for column in columns if not {column, ERRORS[column]} & row.keys()
    ]
    return sorted(missing, key=lambda each: (each[1] == "compiled_us", each[1] == "backend_us"))


def speed_up(row: Row, ours: str, columns: list[str]) -> float | None:
    """Over the best of PyTorch's times in these columns, once it has them all."""
    if not all(column in row for column in columns):
        return None
    if ERRORS[ours] in row:
        return FAILED_SPEED_UP
    return min(row[column] for column in columns) / row[ours] if ours in row else None


def table(rows: list[Row]) -> str:
    lines = []
    for title, ours, columns in (
        ("over the better of eager PyTorch and torch.compile", "us", ["torch_us", "compiled_us"]),
        ("over eager PyTorch alone", "us", ["torch_us"]),
        ("of the backend over the better of the two", "backend_us", ["torch_us", "compiled_us"]),
    ):
        speed_ups = [ratio for row in rows if (ratio := speed_up(row, ours, columns))]
        mean = f"{statistics.geometric_mean(speed_ups):.2f}" if speed_ups else "-"
        lines.append(f"geometric mean speed-up {title}: {mean} in {len(speed_ups)} of {len(rows)} cases")
    columns = ["us", "default_us", "backend_us", "torch_us", "compiled_us"]
    lines.append(f"{'network':14}{'batch':>6}" + "".join(f"{column:>13}" for column in columns))
    for row in rows:
        figures = "".join(f"{row[column]:13.1f}" if column in row else f"{'-':>13}" for column in columns)
        remarks = [row[key] for key in dict.fromkeys(ERRORS.values()) if key in row]
        remarks += [f"without {row['without']}"] if "without" in row else []
        remarks += ["the simulator's times"] if row.get("simulated") else []
        lines.append(f"{row['name']:14}{row['batch']:6}{figures}  {'; '.join(remarks)}".rstrip())
    return "\n".join(lines)


def forget_failures(row: Row) -> None:
    row.pop("torch_error", None)
    row.pop("backend_error", None)
    if "error" in row or "without" in row:
        for key in ("error", "without", "us", "default_us", "off_by"):
            row.pop(key, None)


def save(rows: list[Row], pending: int, path: Path) -> None:
    machine = {key: row[key] for row in rows for key in ("device", "simulated", "nvrtc") if key in row}
    draft = path.with_suffix(".draft")
    draft.write_text(
        json.dumps({"cases": rows, "torch": torch.__version__, "pending": pending, **machine}, indent=1)
    )
    draft.replace(path)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(NETWORKS), help=f"some of {', '.join(NETWORKS)}")
    parser.add_argument(
        "--results", type=Path, required=True, help="a JSON file; what it holds is not done again"
    )
    parser.add_argument("--convolt", type=Path, default=Path(__file__).resolve().parents[1] / "build/convolt")
    parser.add_argument("--batch", type=int, help="by default 1 and each network's large one")
    parser.add_argument(
        "--budget", type=float, default=float("inf"), help="start nothing after so many seconds"
    )
    parser.add_argument(
        "--compile", action=argparse.BooleanOptionalAction, default=True, help="torch.compile takes minutes"
    )
    parser.add_argument("--retry", action="store_true", help="do again what failed, or ran without a family")
    options = parser.parse_args()
    if unknown := sorted(set(options.names) - set(NETWORKS)):
        parser.error(f"unknown networks: {', '.join(unknown)}")
    deadline = time.monotonic() + options.budget
    torch.set_grad_enabled(False)

    rows: list[Row] = json.loads(options.results.read_text())["cases"] if options.results.exists() else []
    wanted = [(name, options.batch or 1) for name in options.names]
    wanted += [(name, NETWORKS[name].large_batch) for name in options.names if not options.batch]
    known = [(row["name"], row["batch"]) for row in rows]
    rows += [{"name": name, "batch": batch} for name, batch in wanted if (name, batch) not in known]
    chosen = [row for row in rows if (row["name"], row["batch"]) in wanted]
    for row in chosen if options.retry else []:
        forget_failures(row)
    skipped = {
        "compiled_us": not options.compile,
        "backend_us": "convolt" not in torch.compiler.list_backends(),
    }
    columns = [column for column in ERRORS if not skipped.get(column)]
    while left := missing_times(chosen, columns):
        row, column = left[0]
        print(f"[{len(left)} left] {column} of {row['name']} at batch {row['batch']}", flush=True)
        add_time(row, column, options.convolt)
        save(rows, len(missing_times(chosen, columns)), options.results)
        if time.monotonic() > deadline:
            break
    print(table(rows))
    return int(any(row.keys() & ERRORS.values() for row in rows))


if __name__ == "__main__":
    sys.exit(main())
