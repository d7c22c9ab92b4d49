"""What only a real GPU can show."""

import numpy as np
import pytest
import torch
from gpu import DIGITS
from torch import nn
from torch.nn import functional
from torch_cases import assert_same, channels_last, each_case, lazily_negated, small_network, whole_numbers

import convolt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a real GPU, and CUDA in PyTorch")

X, W = whole_numbers(2, 8, 12, 12), whole_numbers(8, 8, 3, 3)


def slowly(tensor):
    """A copy that the current stream makes late, so that work on another stream would find zeros."""
    source, result = tensor.cuda(), torch.zeros_like(tensor, device="cuda")
    torch.cuda.synchronize()
    torch.cuda._sleep(200_000_000)
    return result.copy_(source)


@each_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_agrees_with_the_cpu(name, shapes, options, dtype, arrange):
    tensors = [arrange(whole_numbers(*shape)).to(dtype) for shape in shapes]
    function = getattr(convolt.torch, name)
    y = function(*(tensor.cuda() for tensor in tensors), **options)
    assert_same(y, function(*tensors, **options).cuda())


def test_a_lazily_negated_tensor():
    for function in (convolt.torch.conv2d, convolt.conv):
        assert torch.equal(function(lazily_negated(X.cuda()), W.cuda()).cpu(), functional.conv2d(X, W))


def test_uses_the_current_stream():
    w = W.cuda()
    convolt.torch.conv2d(X.cuda(), w)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same(convolt.torch.conv2d(slowly(X), w).cpu(), functional.conv2d(X, W))


def test_a_device_array_is_ready_on_the_stream_that_takes_it():
    w, first = convolt.to_device(W.numpy()), torch.cuda.Stream()
    out = convolt.conv(convolt.to_device(np.zeros(X.shape)), w)
    with torch.cuda.stream(first):
        x = slowly(X)
        convolt.conv(x, w, out=out, stream=first.cuda_stream)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_same(torch.from_dlpack(out).cpu(), functional.conv2d(X, W))


def test_cuda_graphs_even_on_a_first_call():
    x, w, graph = torch.zeros(2, 8, 13, 13, device="cuda"), W.cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        y = convolt.torch.max_pool2d(convolt.torch.conv2d(x, w), 2)
    x.copy_(whole_numbers(*x.shape))
    graph.replay()
    assert_same(y.cpu(), functional.max_pool2d(functional.conv2d(x.cpu(), W), 2))


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_an_accelerated_model_compiles(mode):
    model = nn.Sequential(nn.Conv2d(8, 8, 3), nn.ReLU(), nn.MaxPool2d(2))
    with torch.no_grad():
        expected = model(X)
        compiled = torch.compile(convolt.torch.accelerate(model.cuda()), mode=mode, fullgraph=True)
        for _ in ("warm-up", "capture", "replay"):
            torch.testing.assert_close(compiled(X.cuda()).cpu(), expected)


@pytest.mark.parametrize("frozen", [False, True])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
@torch.no_grad()
def test_the_backend_on_a_stream_under_autocast_and_in_a_graph(frozen, layout):
    torch.compiler.reset()
    model, x = small_network(), torch.randn(2, 3, 8, 8).contiguous(memory_format=layout)
    expected, graph, held = model(x), torch.cuda.CUDAGraph(), torch.zeros_like(x, device="cuda")
    model.to("cuda", memory_format=layout)
    fast = torch.compile(model, backend="convolt", options={"frozen": frozen})
    assert convolt.torch.explain(fast, held).left == []
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.testing.assert_close(fast(slowly(x)).cpu(), expected)
    with torch.cuda.graph(graph):
        y = fast(held)
    held.copy_(x)
    graph.replay()
    torch.testing.assert_close(y.cpu(), expected)
    with torch.autocast("cuda"):
        features = torch.compile(model[:-2], backend="convolt", options={"frozen": frozen})
        torch.testing.assert_close(features(held), model[:-2](held), rtol=1e-2, atol=1e-2, check_stride=True)


def test_a_loaded_model_on_a_stream_and_in_a_graph():
    drawn = torch.from_numpy(np.load(DIGITS / "drawn.npy")).float()
    model, graph = (
        convolt.load(DIGITS / "net.txt", DIGITS / "weights.safetensors", dtype="f16"),
        torch.cuda.CUDAGraph(),
    )
    x = torch.zeros_like(drawn, device="cuda")
    with torch.cuda.graph(graph):
        y = model(x)
    with torch.cuda.stream(torch.cuda.Stream()):
        assert model(slowly(drawn)).argmax(1).tolist() == list(range(10))
    x.copy_(drawn)
    graph.replay()
    assert y.argmax(1).tolist() == list(range(10))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two real GPUs")
def test_a_tensor_on_a_gpu_that_is_not_the_current_one():
    assert_same(convolt.torch.conv2d(X.cuda(1), W.cuda(1)), functional.conv2d(X, W).cuda(1))
