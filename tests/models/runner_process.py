"""Talks to runner.cpp, and compares what it answers."""

import json
import os
from pathlib import Path

import numpy as np

RUNNER = Path(os.environ.get("CONVOLT_BUILD_DIR", Path(__file__).parents[2] / "build")) / "tests/onnx_runner"
# Shares of the largest output. No graph magnifies a rounding much more than twelve times.
TOLERANCE = {"f32": 1e-4, "f16": 2e-2}


class Runner:
    def __init__(self, process, model):
        self.process, self.model = process, model
        self.operators = set(json.loads(process.stdout.readline()))

    def start(self, case, runs):
        self.model.write_bytes(case.model.SerializeToString())
        inputs = [
            {"shape": x.shape, "bits": x.ravel().view(np.uint32).tolist()} for x in case.inputs.values()
        ]
        request = {"model": str(self.model), "inputs": inputs, "runs": runs}
        print(json.dumps(request), file=self.process.stdin, flush=True)

    def finish(self):
        """The outputs of each run, up to the text of an error."""
        line = self.process.stdout.readline()
        return [
            outputs if isinstance(outputs, str) else [as_array(**output) for output in outputs]
            for outputs in (json.loads(line) if line else ["the runner died"])
        ]


def as_array(shape, bits):
    return np.array(bits, np.uint32).view(np.float32).reshape(shape)


def difference(actual, expected, tolerance):
    """How they differ, or nothing."""
    if isinstance(actual, str):
        return actual
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if ours.shape != theirs.shape:
            return f"output {i} is {ours.shape}, not {theirs.shape}"
        largest = np.abs(theirs).max(initial=0, where=np.isfinite(theirs))
        if not np.allclose(ours, theirs, rtol=0, atol=tolerance * largest, equal_nan=True):
            return f"output {i} is off by {np.abs(ours - theirs).max():.3g} of {largest:.3g}"
    return None
