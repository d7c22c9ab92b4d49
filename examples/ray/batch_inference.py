"""Batch inference on Ray Data, with one actor for each GPU.

python examples/ray/batch_inference.py examples/digits
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import ray

import convolt


class Classifier:
    """Ray unpickles the model in each actor, and shows that actor only its own GPU."""

    def __init__(self, model: convolt.Model) -> None:
        self.model = model

    def __call__(self, batch: dict[str, Any]) -> dict[str, Any]:
        digits = self.model(batch["image"]).argmax(axis=1)
        return {"id": batch["id"], "digit": digits, "gpu": np.full(len(digits), int(ray.get_gpu_ids()[0]))}


def classify(images: ray.data.Dataset, model: convolt.Model, batch_size: int) -> ray.data.Dataset:
    gpus = int(ray.cluster_resources().get("GPU", 0))
    if gpus == 0:
        raise SystemExit("This Ray cluster has no GPU.")
    return images.map_batches(
        Classifier,
        fn_constructor_args=(model,),
        compute=ray.data.ActorPoolStrategy(size=gpus),
        num_gpus=1,
        batch_size=batch_size,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="has net.txt, weights.safetensors and drawn.npy")
    folder = parser.parse_args().folder

    # Loading touches no GPU, so this machine needs none. The workers need none of the files.
    model = convolt.load(folder / "net.txt", folder / "weights.safetensors", dtype="f16", device="cuda")
    if not ray.is_initialized():
        ray.init()
    images = ray.data.from_items([{"id": i, "image": x} for i, x in enumerate(np.load(folder / "drawn.npy"))])
    for row in sorted(classify(images, model, batch_size=1).take_all(), key=lambda row: row["id"]):
        print(f"image {row['id']} is a {row['digit']}, by GPU {row['gpu']}")


if __name__ == "__main__":
    main()
