"""The onnx package's own node tests. Each matches, or is refused by name: none gives a wrong value.

CONVOLT_NODE_KERNELS is a pattern of names that also run on the GPU.
"""

import os
import re
import warnings
from collections import Counter

import numpy as np
import onnx
import onnxruntime
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases
from random_graphs import Case

KERNELS = os.environ.get("CONVOLT_NODE_KERNELS", "gridsample_(bicubic|nearest|border)|top_k$|gathernd")
# Refusing these would pass the test, and mean that the operator is not there.
MUST_RUN = (
    "(sin|isnan|where_example|floor|round|sign|mod_mixed_sign_int32|xor2d|spacetodepth|tile|if|loop11|top_k"
    "|(gathernd|gather_elements|scatternd|gru|simple_rnn|einsum_batch|argm..|gridsample)(?!.*(expanded|empty|index|mean)).*"
    "|resize_upsample_scales_cubic.*)"
)
# Releases of onnx expect different values here: this one counts a window's overhang, and earlier ones do not.
# onnxruntime decides, and PyTorch's average pools agree with it.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def as_floats(value):
    """Nothing, for a string, a sequence or a missing value."""
    if isinstance(value, onnx.TensorProto):
        value = numpy_helper.to_array(value)
    if not isinstance(value, np.ndarray | np.generic) or value.dtype.kind in "OUSc":
        return None
    return np.asarray(value).astype(np.float32)


def variants(test):
    """As it is, and with its integer inputs, or all but the first, as the constants that a real model has."""
    given, wanted = test.data_sets[0]
    arrays = [as_floats(each) for each in (*given, *wanted)]
    if any(array is None for array in arrays):
        return
    ports = list(test.model.graph.input)
    floats = (onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16, onnx.TensorProto.DOUBLE)
    integers = tuple(i for i, port in enumerate(ports) if port.type.tensor_type.elem_type not in floats)
    for frozen in dict.fromkeys([(), integers, tuple(range(1, len(ports)))]):
        model = onnx.ModelProto.FromString(test.model.SerializeToString())
        for i in frozen:
            is_proto = isinstance(given[i], onnx.TensorProto)
            model.graph.initializer.append(
                given[i] if is_proto else numpy_helper.from_array(np.asarray(given[i]))
            )
            model.graph.initializer[-1].name = ports[i].name
        inputs = {port.name: arrays[i] for i, port in enumerate(ports) if i not in frozen}
        yield Case(model, inputs, arrays[len(given) :], runs_in_f16=False)


def tolerance_of(test):
    """The expected values of a 16-bit model carry its roundings, which an f32 plan does not make."""
    types = {port.type.tensor_type.elem_type for port in test.model.graph.output}
    coarse = (
        2**-6 if onnx.TensorProto.BFLOAT16 in types else 2**-9 if onnx.TensorProto.FLOAT16 in types else 0
    )
    return max(test.rtol, coarse), max(coarse, 1e-5)


def is_close(actual, expected, rtol, share):
    largest = np.abs(expected).max(initial=0, where=np.isfinite(expected))
    return actual.shape == expected.shape and np.allclose(
        actual, expected, rtol, share * largest, equal_nan=True
    )


def matches(outputs, expected, test):
    return all(is_close(*pair, *tolerance_of(test)) for pair in zip(outputs, expected, strict=True))


def by_onnxruntime(case):
    case.model.ir_version = min(case.model.ir_version, 10)
    return onnxruntime.InferenceSession(case.model.SerializeToString()).run(None, case.inputs)


def test_each_node_test_matches_or_is_refused_by_name(runner):
    with warnings.catch_warnings(action="ignore"):
        tests = collect_testcases()
    options = {"dtype": "f32", "layout": "nchw", "output_layout": "nchw", "alignment": 16}
    faults, tally = [], Counter()
    for test in tests:
        devices = ["reference", "plan", *(["kernels"] if re.search(KERNELS, test.name) else [])]
        verdict = "refused"
        for case in variants(test):
            runner.start(case, [{"on": on, **options} for on in devices])
            for on, outputs in zip(devices, runner.finish(), strict=False):
                if isinstance(outputs, str):
                    if on != "reference" or not re.search(r"\w+ \(.+\)|'.+'|opset", outputs):
                        faults.append(f"{test.name} on {on}: {outputs}")
                elif matches(outputs, by_onnxruntime(case) if test.name == DISPUTED else case.outputs, test):
                    verdict = "matched"
                else:
                    faults.append(f"{test.name} is wrong on {on}, with the inputs {list(case.inputs)}")
        if verdict == "refused" and re.fullmatch("test_" + MUST_RUN, test.name):
            faults.append(f"{test.name} is refused")
        tally[verdict] += 1
    print(dict(tally), *faults, sep="\n")
    assert not faults
