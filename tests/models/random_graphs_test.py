"""Random ONNX graphs against onnxruntime. Where we differ from it, ONNX's reference evaluator decides.

CONVOLT_GRAPHS and CONVOLT_KERNEL_GRAPHS say how many to run, and CONVOLT_TEST_SEED is the first one's seed.
"""

import os
import random
from collections import Counter

import numpy as np
import pytest
from graph_builder import model_around, session_of
from onnx import numpy_helper
from onnx.reference import ReferenceEvaluator
from random_graphs import random_case
from runner_process import TOLERANCE, difference

FIRST = int(os.environ.get("CONVOLT_TEST_SEED", 0))


def by_onnx_reference(case):
    """Node by node, since the evaluator fails on some valid ones. Those are left to onnxruntime."""
    graph, opset = case.model.graph, case.model.opset_import[0].version
    values = case.inputs | {each.name: numpy_helper.to_array(each) for each in graph.initializer}
    for node in graph.node:
        inputs = {name: values[name] for name in node.input if name}
        ports = tuple((name, array.dtype) for name, array in inputs.items())
        try:
            results = ReferenceEvaluator(model_around([node], opset, ports)).run(None, inputs)
        except (RuntimeError, ValueError, IndexError):
            results = session_of((node.SerializeToString(),), opset, ports).run(None, inputs)
        values |= zip(node.output, map(np.asarray, results), strict=True)
    return [values[output.name] for output in graph.output]


def fault_in(case, runs, results, tally):
    expected = case.outputs
    if not isinstance(results[0], str) and difference(results[0], expected, TOLERANCE["f32"]):
        expected = by_onnx_reference(case)
        tally["decided by ONNX's reference"] += 1
    for run, outputs in zip(runs, results, strict=False):
        tally[f"{run['on']} in {run['dtype']}"] += 1
        if fault := difference(outputs, expected, TOLERANCE[run["dtype"]]):
            return f"{fault}, in {run}"
    return None


def check(runner, count, devices):
    failed, tally = [], Counter()
    coming = random_case(FIRST)
    for seed in range(FIRST, FIRST + count):
        case, dice = coming, random.Random(seed)
        options = {
            "layout": dice.choice(["nchw", "nhwc"]),
            "output_layout": dice.choice(["nchw", "nhwc"]),
            "alignment": dice.choice([16, 16, 4]),
            "slow_memory": dice.choice([False, True]),
            "spreads": dice.choice([0, seed + 1]),
        }
        runs = [{"on": on, "dtype": dtype, **options} for on, dtype in [("reference", "f32"), *devices(case)]]
        runner.start(case, runs)
        coming = random_case(seed + 1)
        if fault := fault_in(case, runs, runner.finish(), tally):
            print(f"seed {seed}: {fault}", flush=True)
            failed.append(seed)
    print(dict(tally))
    assert not failed


def operators_in(graph):
    inner = [operators_in(attribute.g) for node in graph.node for attribute in node.attribute]
    return {node.op_type for node in graph.node}.union(*inner)


def test_the_graphs_draw_from_every_operator(runner):
    drawn = set()
    for seed in range(1000):
        drawn |= operators_in(random_case(seed).model.graph)
        if drawn >= runner.operators:
            break
    assert drawn == runner.operators


@pytest.mark.parametrize(("what", "dtype"), [("launches", "f16"), ("rewrites", "f32"), ("norms", "f16")])
def test_the_graphs_reach_every_rewrite_and_rare_launch(runner, what, dtype):
    run = {"on": what, "dtype": dtype, "slow_memory": True}
    graphs = 0
    for seed in range(1000):
        runner.start(random_case(seed), [run])
        graphs += runner.finish()[0][0] > 0
        if graphs.min() >= 3:
            break
    assert graphs.min() >= 3, graphs


def test_plans_agree_with_onnxruntime(runner):
    def devices(case):
        return [("plan", "f32"), *([("reference", "f16"), ("plan", "f16")] if case.runs_in_f16 else [])]

    check(runner, int(os.environ.get("CONVOLT_GRAPHS", 1000)), devices)


def test_kernels_agree_with_onnxruntime(runner):
    count = int(os.environ.get("CONVOLT_KERNEL_GRAPHS", 12))
    check(runner, count, lambda case: [("kernels", "f16" if case.runs_in_f16 else "f32")])
