"""Write each reader's starting inputs, from the repository's test data, into FOLDER/READER."""

import json
import struct
import sys
from collections.abc import Iterable
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]


def files(pattern: str) -> list[bytes]:
    return [path.read_bytes() for path in sorted(ROOT.glob(pattern))]


def layer_lists() -> Iterable[bytes]:
    for line in (ROOT / "tests/data/cases/shapes.jsonl").read_text().splitlines()[::4]:
        yield json.loads(line)["layers"].encode()


def safetensors(dtype: str, width: int) -> bytes:
    header = json.dumps({"w": {"dtype": dtype, "shape": [2, 3], "data_offsets": [0, 6 * width]}}).encode()
    return struct.pack("<Q", len(header)) + header + bytes(range(6 * width))


def suites() -> Iterable[bytes]:
    header, *rows = (ROOT / "bench/layers.csv").read_bytes().splitlines(keepends=True)
    for row in rows[::6]:
        yield header + row
    yield b'"Title"\r\n' + (header + rows[0]).replace(b",", b";")


def main() -> None:
    seeds = {
        "layers": [*files("examples/*/*.txt"), *layer_lists()],
        "npy": files("tests/data/onnx/edge/conv-*/*.npy"),
        "onnx": files("tests/data/onnx/*/*/model.onnx") + files("../shared/onnx/backend/*/model.onnx"),
        "safetensors": [safetensors("F32", 4), safetensors("F8_E4M3", 1), safetensors("I64", 8)],
        "source": files("tests/data/sources/*.txt") + files("tests/data/models/*.txt"),
        "suite": list(suites()),
    }
    for reader, contents in seeds.items():
        folder = Path(sys.argv[1], reader)
        folder.mkdir(parents=True, exist_ok=True)
        for index, content in enumerate(contents):
            (folder / f"seed-{index}").write_bytes(content)


if __name__ == "__main__":
    main()
