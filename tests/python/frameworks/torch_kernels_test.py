"""convolt.torch down to the kernels, with no CUDA in PyTorch.

PyTorch cannot use the simulated GPU. So these tensors call themselves CPU tensors, and point at GPU memory
that PyTorch never reads.
"""

import types

import numpy as np
import pytest
import torch
from gpu import DIGITS, Graph, call, driver_counters, make, use_first_gpu
from torch.nn import functional
from torch_cases import assert_same, channels_last, whole_numbers

import convolt
from convolt import _arrays, _core
from convolt.torch import _calls

pytestmark = pytest.mark.skipif(convolt.device_count() == 0, reason="needs a GPU or the simulated one")


def over_gpu_memory(shape, strides, dtype):
    size = torch.empty_strided(shape, strides, dtype=dtype).untyped_storage().nbytes()
    storage = torch._C._construct_storage_from_data_pointer(
        make("cuMemAlloc_v2", size), torch.device("cpu"), size
    )
    call("cuMemsetD8_v2", storage.data_ptr(), 0, size)
    call("cuCtxSynchronize")
    return torch.empty(0, dtype=dtype).set_(storage, 0, shape, strides)


def upload(tensor):
    result = over_gpu_memory(tensor.shape, tensor.stride(), tensor.dtype)
    call("cuMemcpyHtoD_v2", result.data_ptr(), tensor.data_ptr(), tensor.nbytes)
    call("cuCtxSynchronize")
    return result


def download(tensor):
    result = torch.empty_like(tensor)
    call("cuMemcpyDtoH_v2", result.data_ptr(), tensor.data_ptr(), tensor.nbytes)
    return result


@pytest.fixture
def graph(monkeypatch):
    """Its stream stands as PyTorch's current one."""
    use_first_gpu()
    graph = Graph()
    monkeypatch.setattr(_calls, "stream_of", lambda _: graph.stream)
    monkeypatch.setattr(_arrays, "gpu_of", lambda _: 0)
    monkeypatch.setattr(
        torch.cuda, "current_stream", lambda _: types.SimpleNamespace(cuda_stream=graph.stream)
    )
    return graph


@pytest.fixture(autouse=True)
def scratch(monkeypatch):
    """Stands for PyTorch's allocator, with another ill-aligned block each time. Lists the sizes asked for."""
    use_first_gpu()
    blocks, sizes = [over_gpu_memory((1 << 20,), (1,), torch.uint8) for _ in range(2)], []

    def allocate(x, size, dtype):
        assert dtype == torch.uint8
        assert size <= len(blocks[0]) - 16
        sizes.append(size)
        return blocks[len(sizes) % 2][16:]

    monkeypatch.setattr(torch.Tensor, "new_empty", allocate)
    return sizes


def allocate_outputs(monkeypatch, expected):
    """Ahead of time, as a capture forbids it."""
    y = over_gpu_memory(expected.shape, expected.stride(), expected.dtype)

    def allocate(x, shape, strides, dtype=None):
        assert (shape, strides, dtype or x.dtype) == (y.shape, y.stride(), y.dtype)
        return y

    monkeypatch.setattr(torch.Tensor, "new_empty_strided", allocate)


@pytest.mark.parametrize(
    ("dtype", "arrange"),
    [(torch.float32, torch.clone), (torch.float16, torch.clone), (torch.bfloat16, channels_last)],
)
def test_a_convolution_in_a_graph_reads_the_weights_of_each_replay(graph, monkeypatch, dtype, arrange):
    host = [arrange(whole_numbers(*shape)).to(dtype) for shape in ((2, 3, 7, 6), (4, 3, 3, 3), (4,))]
    x, w, b = map(upload, host)
    allocate_outputs(monkeypatch, functional.conv2d(*host))
    with graph.capture():
        y = convolt.torch.conv2d(x, w, b)
    assert not download(y).any()
    for weight in (host[1], -host[1]):
        call("cuMemcpyHtoD_v2", w.data_ptr(), weight.data_ptr(), weight.nbytes)
        call("cuCtxSynchronize")
        graph.replay()
        assert_same(download(y), functional.conv2d(host[0], weight, host[2]))


def test_a_pool_reads_a_view_in_place(graph, monkeypatch):
    x = channels_last(whole_numbers(2, 5, 7, 6)).half()
    expected = functional.max_pool2d(x[:, 1:, 1:], 2)
    view = upload(x)[:, 1:, 1:]
    allocate_outputs(monkeypatch, expected)
    with graph.capture():
        y = convolt.torch.max_pool2d(view, 2)
    graph.replay()
    assert_same(download(y), expected)


def test_a_model_runs_on_the_current_stream(graph, monkeypatch):
    x, expected = (
        torch.from_numpy(np.load(DIGITS / f"{name}.npy")[:1]).float() for name in ("drawn", "drawn_logits")
    )
    model, x = convolt.load(DIGITS / "net.txt", DIGITS / "weights.safetensors"), upload(x)
    allocate_outputs(monkeypatch, expected)
    with graph.capture():
        y = model(x)
    assert not download(y).any()
    graph.replay()
    torch.testing.assert_close(download(y), expected, rtol=0, atol=1e-4)


def test_scratch_memory_comes_from_pytorch(graph, monkeypatch, scratch, tmp_path):
    x, w = whole_numbers(1, 200, 4, 4), whole_numbers(24, 200, 3, 3)
    expected = functional.conv2d(x, w)
    (tmp_path / "net.txt").write_text("MaxPool2d(3, 1, 1) Conv2d(200, 24, 3, bias=False) MaxPool2d(3, 1, 1)")
    model = convolt.load(tmp_path / "net.txt", {"1.weight": w})
    pooled = functional.max_pool2d(functional.conv2d(functional.max_pool2d(x, 3, 1, 1), w), 3, 1, 1)
    x, w = upload(x), upload(w)
    for function, result in (
        (convolt.torch.conv2d, expected),
        (convolt.conv, expected),
        (lambda x, _: model(x), pooled),
    ):
        allocate_outputs(monkeypatch, result)
        function(x, w)
        allocate_outputs(monkeypatch, result)
        asked, allocations = len(scratch), driver_counters().allocations
        y = function(x, w)
        assert (len(scratch), driver_counters().allocations) == (asked + 1, allocations)
        call("cuStreamSynchronize", graph.stream)
        assert_same(download(y), result)


def test_a_model_copies_only_an_input_that_does_not_fit():
    x, spec = whole_numbers(2, 3, 4, 5), _core.Spec((2, 3, 4, 5), "f32", "nchw")
    place = _arrays.TorchPlace([x], None)
    assert place.fitted(x, spec) is x
    for other in (x.half(), channels_last(x), torch.cat([x.new_zeros(1), x.flatten()])[1:].view_as(x)):
        assert_same(place.fitted(other, spec), x)
        assert place.fitted(other, spec).data_ptr() % 16 == 0
