"""Random ONNX graphs against onnxruntime. Where we differ from it, ONNX's reference evaluator decides.

CONVOLT_GRAPHS and CONVOLT_KERNEL_GRAPHS say how many to run, and CONVOLT_TEST_SEED is the first one's seed.
"""

import json
import os
import random
import subprocess
from collections import Counter
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from random_graphs import random_case

RUNNER = Path(os.environ.get("CONVOLT_BUILD_DIR", Path(__file__).parents[2] / "build")) / "tests/onnx_runner"
FIRST = int(os.environ.get("CONVOLT_TEST_SEED", 0))
# Shares of the largest output. No graph magnifies a rounding much more than twelve times.
TOLERANCE = {"f32": 1e-4, "f16": 2e-2}


class Runner:
    def __init__(self, process, model):
        self.process, self.model = process, model
        self.operators = set(json.loads(process.stdout.readline()))

    def run(self, case, **options):
        """The outputs, or the error's text."""
        inputs = [
            {"shape": x.shape, "bits": x.ravel().view(np.uint32).tolist()} for x in case.inputs.values()
        ]
        print(
            json.dumps({"model": str(self.model), "inputs": inputs, **options}),
            file=self.process.stdin,
            flush=True,
        )
        line = self.process.stdout.readline()
        assert line, f"the runner died on {options}\n{onnx.printer.to_text(case.model)}"
        answer = json.loads(line)
        if "error" in answer:
            return answer["error"]
        return [
            np.array(y["bits"], np.uint32).view(np.float32).reshape(y["shape"]) for y in answer["outputs"]
        ]


@pytest.fixture
def runner(tmp_path):
    with subprocess.Popen([RUNNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Runner(process, tmp_path / "model.onnx")


def difference(actual, expected, tolerance):
    """How they differ, or nothing."""
    if isinstance(actual, str):
        return actual
    for i, (ours, theirs) in enumerate(zip(actual, expected, strict=True)):
        if ours.shape != theirs.shape:
            return f"output {i} is {ours.shape}, not {theirs.shape}"
        error, largest = np.abs(ours - theirs).max(initial=0), np.abs(theirs).max(initial=0)
        if not error <= tolerance * largest:
            return f"output {i} is off by {error:.3g} of {largest:.3g}"
    return None


def check(runner, count, devices):
    failures, tally = [], Counter()
    for seed in range(FIRST, FIRST + count):
        case = random_case(seed)
        runner.model.write_bytes(case.model.SerializeToString())
        dice = random.Random(seed)
        options = {
            "layout": dice.choice(["nchw", "nhwc"]),
            "output_layout": dice.choice(["nchw", "nhwc"]),
            "alignment": dice.choice([16, 16, 4]),
        }
        expected = case.outputs
        if not isinstance(
            ours := runner.run(case, on="reference", dtype="f32", **options), str
        ) and difference(ours, expected, TOLERANCE["f32"]):
            expected = ReferenceEvaluator(case.model).run(None, case.inputs)
            tally["decided by ONNX's reference"] += 1
        runs = [("reference", "f32", ours)]
        for on, dtype in devices(case):
            runs.append((on, dtype, runner.run(case, on=on, dtype=dtype, **options)))
        for on, dtype, outputs in runs:
            tally[f"{on} in {dtype}"] += 1
            if fault := difference(outputs, expected, TOLERANCE[dtype]):
                failures.append(f"seed {seed}, {on} in {dtype} with {options}: {fault}")
                break
    print(dict(tally))
    assert not failures, "\n".join(failures)


def test_the_graphs_draw_from_every_operator(runner):
    drawn = set()
    for seed in range(1000):
        drawn |= {node.op_type for node in random_case(seed).model.graph.node}
        if drawn >= runner.operators:
            break
    assert drawn == runner.operators


def test_plans_agree_with_onnxruntime(runner):
    def devices(case):
        return [("plan", "f32"), *([("reference", "f16"), ("plan", "f16")] if case.runs_in_f16 else [])]

    check(runner, int(os.environ.get("CONVOLT_GRAPHS", 1000)), devices)


def test_kernels_agree_with_onnxruntime(runner):
    count = int(os.environ.get("CONVOLT_KERNEL_GRAPHS", 12))
    check(runner, count, lambda case: [("kernels", "f16" if case.runs_in_f16 else "f32")])
