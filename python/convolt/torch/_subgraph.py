"""One engine of a compiled graph, as a function of PyTorch's tensors."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, fx

from convolt import _core
from convolt._arrays import torch_allocator
from convolt.torch import _calls, _rules
from convolt.torch._aten import value_of
from convolt.torch._partition import Part
from convolt.torch._strides import is_dense, with_strides

_ALIGNMENT = 16
_KEPT_PACKINGS = 4
_address = Tensor.data_ptr


class Settings(NamedTuple):
    """The options of `torch.compile`."""

    frozen: bool = False
    tune: bool = False
    tf32: bool = False


class _Block:
    """Prepared weights, which any stream may read."""

    def __init__(self, memory: Tensor, stream: int) -> None:
        self.memory = memory
        self.streams = {stream}


class _FrozenWeights:
    """The blocks that have been made of some tensors, for as long as all of those live.

    Dynamo uses one graph for every model of a class, so the weights are known only by the call. Other sizes
    may need them packed otherwise.
    """

    known: dict[tuple[int, ...], _FrozenWeights] = {}  # noqa: RUF012
    lock = threading.Lock()

    def __init__(self, weights: Sequence[Tensor], key: tuple[int, ...]) -> None:
        forget = functools.partial(self.known.pop, key)
        self._watchers = [weakref.ref(each, forget) for each in weights]
        self.blocks: dict[str, _Block] = {}
        self.captured: set[_Block] = set()

    def keep(self, key: str, block: _Block) -> None:
        with self.lock:
            self.blocks[key] = block
            if len(self.blocks) > _KEPT_PACKINGS:
                del self.blocks[next(iter(self.blocks))]


# A CUDA graph may be replayed at any time, and names its engine's tables and counters.
_captured: set[_core.Subgraph] = set()


def _spec_of(node: fx.Node) -> _core.Spec:
    value = value_of(node)
    strides = value.stride() if is_dense(value) else torch.empty_like(value).stride()
    return _core.Spec(value.shape, _rules.TYPE_NAMES[value.dtype], strides)


def _plan_type(part: Part, settings: Settings) -> str:
    """Weights do not decide it, as a model may hold them in 16 bits and compute in f32."""
    varying = set(part.inputs)
    for node in part.nodes:
        if varying.intersection(_rules.operands_of(node)):
            varying.add(node)
    names = {_rules.TYPE_NAMES[_rules.first_of(value_of(node)).dtype] for node in varying} - {"f32"}
    return names.pop() if names else "tf32" if settings.tf32 else "f32"


def _network_of(part: Part, dtype: str) -> _core.Network:
    def forward(builder: _core.Builder, inputs: list[_core.Tensor]) -> list[tuple[str, _core.Tensor]]:
        twins: dict[fx.Node, Any] = dict(zip(part.inputs, inputs, strict=True))
        twins |= {node: _core.Tensor(node.name, value_of(node).shape, False) for node in part.weights}
        _rules.build(builder, part.nodes, twins, part.inputs, dtype.removeprefix("t"))
        return [(node.name, twins[node]) for node in part.outputs]

    return _core.define_network([node.name for node in part.inputs], forward)


def _fitted(tensor: Tensor, strides: tuple[int, ...]) -> Tensor:
    tensor = with_strides(tensor, strides)
    return (
        tensor.new_empty_strided(tensor.shape, strides).copy_(tensor)
        if _address(tensor) % _ALIGNMENT
        else tensor
    )


class Subgraph:
    def __init__(self, part: Part, settings: Settings, history: _core.SizeHistory | None) -> None:
        dtype = _plan_type(part, settings)
        like = torch.empty(0, device=value_of(part.outputs[0]).device)
        self._gpu = None if _calls.stream_of(like) is None else max(like.get_device(), 0)
        inputs, outputs = [*map(_spec_of, part.inputs)], [*map(_spec_of, part.outputs)]
        self._core = _core.Subgraph(
            _network_of(part, dtype),
            inputs,
            outputs,
            [(node.name, _spec_of(node)) for node in part.weights],
            _core.options(dtype, None, None, settings.tune, strict=False),
            self._gpu,
            history,
        )
        self._inputs = [spec.strides for spec in inputs]
        self._outputs = [
            (spec.shape, spec.strides, value_of(node).dtype)
            for spec, node in zip(outputs, part.outputs, strict=True)
        ]
        self._is_frozen = settings.frozen and bool(part.weights)
        self._block_key = self._core.block_key
        self.launches = self._core.launches

    def run(self, inputs: list[Tensor], weights: list[Tensor]) -> list[Tensor]:
        like = inputs[0]
        inputs = [*map(_fitted, inputs, self._inputs)]
        outputs = [
            like.new_empty_strided(shape, strides, dtype=dtype) for shape, strides, dtype in self._outputs
        ]
        given, results = [*map(_address, inputs)], [*map(_address, outputs)]
        stream = _calls.stream_of(like)
        if stream is None:
            self._core.run_on_cpu(given, [*map(_address, weights)], results)
            return outputs
        if is_captured := self._core.is_captured(stream):
            _captured.add(self._core)
        if self._is_frozen:
            block = self._frozen_block(like, weights, stream, is_captured)
        else:
            block = self._prepared(like, weights, stream)
        self._core.run(given, _address(block), results, stream, torch_allocator(like))
        return outputs

    def _prepared(self, like: Tensor, weights: list[Tensor], stream: int) -> Tensor:
        block = like.new_empty(self._core.block_bytes, dtype=torch.uint8)
        self._core.prepare([*map(_address, weights)], _address(block), stream, torch_allocator(like))
        return block

    def _frozen_block(self, like: Tensor, weights: list[Tensor], stream: int, is_captured: bool) -> Tensor:
        key = tuple(map(id, weights))
        frozen = _FrozenWeights.known.get(key) or _FrozenWeights.known.setdefault(
            key, _FrozenWeights(weights, key)
        )
        block = frozen.blocks.get(self._block_key)
        if block is None:
            block = _Block(self._prepared(like, weights, stream), stream)
            # What is captured has not run yet, so only that graph can use it.
            if not is_captured:
                _core.synchronize(stream, self._gpu or 0)
                frozen.keep(self._block_key, block)
        elif is_captured:
            frozen.captured.add(block)
        elif stream not in block.streams:
            block.streams.add(stream)
            block.memory.record_stream(torch.cuda.current_stream(self._gpu))
        return block.memory
