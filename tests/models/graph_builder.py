"""Builds an ONNX graph a node at a time, and runs each node on onnxruntime as it is added.

So shapes need no formulas. A node is turned down if onnxruntime refuses it, or if it would magnify rounding:
each value is also computed from a few slightly disturbed copies of the inputs.
"""

import contextlib
import functools
import random
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from onnxruntime.capi import onnxruntime_pybind11_state as errors

Array = NDArray[Any]
Ports = tuple[tuple[str, np.dtype[Any]], ...]

COPIES = 3
DISTURBANCE = 1e-4
MOST_MAGNIFICATION = 12
MOST_ELEMENTS = 2048
MOST_AXES = 5
REFUSALS = (
    errors.Fail,
    errors.InvalidArgument,
    errors.InvalidGraph,
    errors.NotImplemented,
    errors.RuntimeException,
)
# These give elements of their inputs, so every implementation gives the same bits.
EXACT = {
    "Identity",
    "Reshape",
    "Transpose",
    "Slice",
    "Gather",
    "Concat",
    "Expand",
    "Relu",
    "Neg",
    "Abs",
    "Max",
}
NOISE = np.random.default_rng(0).uniform(-DISTURBANCE, DISTURBANCE, 1 << 16).astype(np.float32)

onnxruntime.set_default_logger_severity(4)


class UnfitError(Exception):
    """What was drawn does not suit the graph. Draw again."""


@dataclass(eq=False)
class Value:
    name: str
    array: Array
    disturbed: list[Array]
    varies: bool  # It depends on the elements of an input.
    exact: bool

    @property
    def shape(self) -> tuple[int, ...]:
        return self.array.shape

    @property
    def rank(self) -> int:
        return self.array.ndim


def model_of(graph: onnx.GraphProto, opset: int) -> onnx.ModelProto:
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)


def port(name: str, dtype: np.dtype[Any], shape: Sequence[int] | None = None) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), shape)


def model_around(nodes: list[onnx.NodeProto], opset: int, inputs: Ports) -> onnx.ModelProto:
    """Its outputs are the last node's."""
    outputs = [helper.make_empty_tensor_value_info(name) for name in nodes[-1].output]
    return model_of(helper.make_graph(nodes, "step", [port(*each) for each in inputs], outputs), opset)


@functools.lru_cache(4096)
def session_of(nodes: tuple[bytes, ...], opset: int, inputs: Ports) -> onnxruntime.InferenceSession:
    model = model_around([onnx.NodeProto.FromString(node) for node in nodes], opset, inputs)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


@functools.cache
def signature(kind: str, opset: int) -> tuple[set[str], list[str]]:
    """The names of an operator's attributes and inputs."""
    if not onnx.defs.has(kind, opset) or (schema := onnx.defs.get_schema(kind, opset)).deprecated:
        raise UnfitError
    return set(schema.attributes), [each.name for each in schema.inputs]


class Builder:
    def __init__(self, seed: int) -> None:
        self.dice = random.Random(seed)
        self.rng = np.random.default_rng(seed)
        self.opset = self.dice.choice([9, 10, 11, 13, 14, 17, 18, 19, 20, 20, 21, 22])
        # With few bits in its inputs, a graph has the same inputs in f16, and is run in that too.
        self.coarse = self.chance(0.5)
        self.nodes: list[onnx.NodeProto] = []
        self.constants: dict[str, Array] = {}
        self.inputs: list[Value] = []
        self.live: list[Value] = []  # What later steps may read.
        self.count = 0
        self.most_elements = MOST_ELEMENTS

    def chance(self, probability: float) -> bool:
        return self.dice.random() < probability

    @contextlib.contextmanager
    def allowing(self, elements: int) -> Iterator[None]:
        """For a step whose inner values are large."""
        self.most_elements = elements
        try:
            yield
        finally:
            self.most_elements = MOST_ELEMENTS

    def normal(self, shape: Sequence[int], scale: float = 1) -> Array:
        return np.asarray(self.rng.standard_normal(shape) * scale, np.float32)

    def input(self, shape: Sequence[int]) -> Value:
        array = self.normal(shape)
        self.inputs.append(
            self._leaf(np.asarray(np.round(array * 256) / 256) if self.coarse else array, True)
        )
        return self.inputs[-1]

    def constant(self, values: Any) -> Value:
        array = np.asarray(values)
        value = self._leaf(array.astype(np.float32) if array.dtype == np.float64 else array, False)
        self.constants[value.name] = value.array
        return value

    def weight(self, shape: Sequence[int], scale: float = 1) -> Value:
        value = self.constant(self.normal(shape, scale))
        value.disturbed = [self._disturb(value.array) for _ in range(COPIES)]
        return value

    def takes(self, kind: str, name: str) -> bool:
        return any(name in names for names in signature(kind, self.opset))

    def add(self, kind: str, *inputs: Value | None, **settings: Any) -> Value:
        return self.add_several(kind, 1, *inputs, **settings)[0]

    def add_several(self, kind: str, count: int, *inputs: Value | None, **settings: Any) -> list[Value]:
        """A setting is an attribute or a constant input, whichever the opset has. None leaves it out."""
        attributes, input_names = signature(kind, self.opset)
        operands = list(inputs)
        chosen = {}
        for name, setting in settings.items():
            if setting is None:
                continue
            if name in attributes and not isinstance(setting, Value):
                chosen[name] = setting
            elif name in input_names:
                place = input_names.index(name)
                operands += [None] * (place + 1 - len(operands))
                operands[place] = setting if isinstance(setting, Value) else self.constant(setting)
            else:
                raise UnfitError
        names = [f"in{i}" if operand else "" for i, operand in enumerate(operands)]
        node = helper.make_node(kind, names, [f"out{i}" for i in range(count)], **chosen)
        return self.add_nodes(
            [node], {name: each for name, each in zip(names, operands, strict=True) if each}
        )

    def add_nodes(
        self, nodes: list[onnx.NodeProto], inputs: dict[str, Value], rounds: bool = False
    ) -> list[Value]:
        """The results of the last node. Nodes that round take exact values, and pass no disturbance on."""
        ports = tuple((name, value.array.dtype) for name, value in inputs.items())
        try:
            session = session_of(tuple(node.SerializeToString() for node in nodes), self.opset, ports)
            arrays = session.run(None, {name: value.array for name, value in inputs.items()})
            copies = [arrays] * COPIES
            if not rounds and any(value.disturbed[0] is not value.array for value in inputs.values()):
                feeds = [{name: value.disturbed[i] for name, value in inputs.items()} for i in range(COPIES)]
                copies = [session.run(None, feed) for feed in feeds]
        except REFUSALS as error:
            raise UnfitError from error

        kind = nodes[-1].op_type
        varies = kind not in ("Shape", "Size") and any(value.varies for value in inputs.values())
        exact = rounds or (kind in EXACT and all(value.exact for value in inputs.values()))
        results = []
        for i, array in enumerate(arrays):
            if array.size > self.most_elements or array.ndim > MOST_AXES:
                raise UnfitError
            disturbed = [copy[i] for copy in copies]
            if array.dtype == np.float32 and array.size > 0 and (rounds or copies[0] is not arrays):
                disturbed = self._checked(array, disturbed)
            results.append(Value(self._name(), array, disturbed, varies, exact))

        names = {"": ""} | {name: value.name for name, value in inputs.items()}
        names |= {name: value.name for name, value in zip(nodes[-1].output, results, strict=True)}
        for node in nodes:
            for wires in (node.input, node.output):
                wires[:] = [
                    names[name] if name in names else names.setdefault(name, self._name()) for name in wires
                ]
            self.nodes.append(node)
        return results

    def model(self, outputs: list[Value]) -> onnx.ModelProto:
        """With only the nodes that the outputs need."""
        needed = {value.name for value in outputs}
        nodes: list[onnx.NodeProto] = []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.insert(0, node)
        initialisers = []
        for name, array in self.constants.items():
            if name in needed and self.chance(0.2):
                nodes.insert(
                    0, helper.make_node("Constant", [], [name], value=numpy_helper.from_array(array))
                )
            elif name in needed:
                initialisers.append(numpy_helper.from_array(array, name))
        ports = [[port(v.name, v.array.dtype, v.shape) for v in values] for values in (self.inputs, outputs)]
        return model_of(helper.make_graph(nodes, "random", ports[0], ports[1], initialisers), self.opset)

    def _name(self) -> str:
        self.count += 1
        return f"v{self.count}"

    def _leaf(self, array: Array, varies: bool) -> Value:
        if array.size > 4 * self.most_elements:
            raise UnfitError
        disturbed = [self._disturb(array) if varies else array for _ in range(COPIES)]
        return Value(self._name(), array, disturbed, varies, exact=True)

    def _disturb(self, array: Array, floor: float = 0) -> Array:
        start = self.dice.randrange(NOISE.size - array.size)
        noise = NOISE[start : start + array.size].reshape(array.shape)
        return np.asarray(array + noise * (array + floor * np.sign(array)), np.float32)

    def _checked(self, array: Array, copies: list[Array]) -> list[Array]:
        largest = float(np.abs(array).max())
        if not 0.05 <= largest <= 300 and np.any([array, *copies]):
            raise UnfitError
        if not np.abs(np.array(copies) - array).max() <= MOST_MAGNIFICATION * DISTURBANCE * largest:
            raise UnfitError
        # onnxruntime's approximations err by a share of their range, even where their result is small.
        return [self._disturb(copy, largest / 100) for copy in copies]
