"""Runs the engines of `backend="convolt"` on kernels, though PyTorch cannot use the simulated GPU.

Their tensors call themselves CPU tensors, and lie in managed memory.
"""

import contextlib
import weakref

import torch
from gpu import call, make, new_stream

from convolt.torch import _calls, _subgraph


def managed(shape, strides, dtype):
    """It is freed with the tensor."""
    size = max(torch.empty_strided(shape, strides, dtype=dtype, device="meta").untyped_storage().nbytes(), 1)
    address = make("cuMemAllocManaged", size, 1)
    storage = torch._C._construct_storage_from_data_pointer(address, torch.device("cpu"), size)
    tensor = torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)
    weakref.finalize(tensor, lambda: (call("cuCtxSynchronize"), call("cuMemFree_v2", address))).atexit = False
    return tensor


class Kernels:
    def __init__(self, monkeypatch):
        self.stream = new_stream()
        self.allocated = []
        self._capture = None
        self._twins = {}
        self._run = _subgraph.Subgraph.run
        self._monkeypatch = monkeypatch
        monkeypatch.setattr(_calls, "stream_of", lambda _: self.stream)
        monkeypatch.setattr(_subgraph.Subgraph, "run", lambda *args: self.run(*args))

    def twin(self, tensor):
        """The same one for as long as the tensor lives, with its present values."""
        if id(tensor) not in self._twins:
            self._twins[id(tensor)] = managed(tensor.shape, torch.empty_like(tensor).stride(), tensor.dtype)
            weakref.finalize(tensor, self._twins.pop, id(tensor))
        return self._twins[id(tensor)].copy_(tensor)

    def capture_next(self, graph):
        """The next run goes into the graph, with the memory of the last."""
        self.stream, self._capture = graph.stream, graph.capture()

    def run(self, subgraph, inputs, weights):
        spare = {each.shape: each for each in self.allocated} if self._capture else None
        self.allocated = []

        def allocate(like, shape, strides, dtype=None):
            self.allocated.append(spare[shape] if spare else managed(shape, strides, dtype or like.dtype))
            # These bytes are a NaN in every type.
            self.allocated[-1].untyped_storage().fill_(255)
            return self.allocated[-1]

        with torch.inference_mode(False), torch.no_grad(), self._monkeypatch.context() as patch:
            inputs, weights = [*map(self.twin, inputs)], [*map(self.twin, weights)]
            patch.setattr(torch.Tensor, "new_empty_strided", allocate)
            patch.setattr(
                torch.Tensor, "new_empty", lambda like, size, dtype: allocate(like, (size,), (1,), dtype)
            )
            with self._capture or contextlib.nullcontext():
                self.outputs = self._run(subgraph, inputs, weights)
        self._capture = None
        call("cuStreamSynchronize", self.stream)
        return [each.clone() for each in self.outputs]
