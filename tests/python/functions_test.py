import gc
import sys
import types

import numpy as np
import pytest
from gpu import Foreign, Graph, Managed, free_bytes, new_stream
from numpy.lib.stride_tricks import sliding_window_view

import convolt

# Small whole numbers, so that every type gives the exact result.
random = np.random.default_rng(1)
X = random.integers(-2, 3, (2, 3, 7, 6)).astype(np.float32)
W = random.integers(-2, 3, (4, 3, 3, 3)).astype(np.float32)
B = np.arange(4, dtype=np.float32)
Y = np.einsum("nchwij,kcij->nkhw", sliding_window_view(X, (3, 3), (2, 3)), W) + B[:, None, None]
POOLED = sliding_window_view(X, (2, 2), (2, 3))[:, :, ::2, ::2].max((4, 5))


def on_gpu(**options):
    return [convolt.to_device(array, **options) for array in (X, W, B)]


@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x.astype(np.float16),
        lambda x: x.astype(">f8"),
        lambda x: x.astype(np.int8).tolist(),
        np.asfortranarray,
        lambda x: x[..., ::-1].copy()[..., ::-1],
    ],
)
def test_host_arrays_of_any_type_and_strides(form):
    np.testing.assert_array_equal(convolt.conv(form(X), W, B), Y)
    np.testing.assert_array_equal(convolt.pool(form(X), "max", 2), POOLED)


def test_a_host_result_keeps_the_type_and_the_layout():
    y = convolt.conv(np.moveaxis(np.moveaxis(X, 1, 3).astype(np.float16, order="C"), 3, 1), W, B, relu=True)
    assert (y.dtype, y.strides[1]) == (np.float16, 2)
    np.testing.assert_array_equal(y, np.maximum(Y, 0))


@pytest.mark.parametrize(("dtype", "layout"), [("f32", "nchw"), ("bf16", "nhwc")])
def test_device_arrays(dtype, layout):
    x, w, b = on_gpu(dtype=dtype, layout=layout)
    y = convolt.conv(x, w, b)
    assert (y.shape, y.dtype, y.device) == (Y.shape, dtype, "cuda:0")
    np.testing.assert_array_equal(y.numpy(), Y)
    np.testing.assert_array_equal(convolt.pool(x, "max", 2).numpy(), POOLED)


def test_managed_memory_goes_with_that_of_any_gpu():
    for gpu in range(convolt.device_count()):
        y = convolt.conv(Managed(X), convolt.to_device(W, device=f"cuda:{gpu}"), Managed(B))
        assert y.device == f"cuda:{gpu}"
        np.testing.assert_array_equal(y.numpy(), Y)


def test_device_arrays_may_be_dropped_with_their_work_queued():
    stream = new_stream()
    np.testing.assert_array_equal(convolt.conv(*on_gpu(), stream=stream).numpy(), Y)


def test_tf32_is_used_only_when_asked_for():
    x, w = np.full((1, 1, 1), 1 + 2**-20), np.ones((1, 1, 1))
    assert (convolt.conv(x, w).item(), convolt.conv(x, w, tf32=True).item()) == (1 + 2**-20, 1)


def test_work_goes_on_the_given_stream_and_into_the_given_memory():
    inputs, y, graph = on_gpu(), convolt.to_device(np.zeros_like(Y)), Graph()
    with graph.capture() as stream:
        assert convolt.conv(*inputs, out=y, stream=stream) is y
    assert not y.numpy().any()
    graph.replay()
    np.testing.assert_array_equal(y.numpy(), Y)


@pytest.fixture
def waits(monkeypatch):
    seen = []
    synchronize = convolt._core.synchronize
    monkeypatch.setattr(
        convolt._core, "synchronize", lambda *where: (seen.append(where), synchronize(*where))
    )
    return seen


def test_another_library_is_told_the_stream_and_waited_for_only_if_there_is_none(waits):
    x, w, b = map(Foreign, on_gpu())
    np.testing.assert_array_equal(convolt.conv(x, w, b).numpy(), Y)
    assert (w.streams, waits) == ([1], [(0, 0)])
    handle = new_stream()
    y = convolt.conv(x, w, b, stream=types.SimpleNamespace(__cuda_stream__=lambda: (0, handle)))
    np.testing.assert_array_equal(y.numpy(), Y)
    assert (w.streams, waits) == ([1, handle], [(0, 0)])


def test_cupy_arrays_use_its_current_stream(monkeypatch, waits):
    current = types.SimpleNamespace(ptr=new_stream())
    cuda = types.SimpleNamespace(get_current_stream=lambda device: current)
    monkeypatch.setitem(sys.modules, "cupy", types.SimpleNamespace(ndarray=Foreign, cuda=cuda))
    x, w, b = map(Foreign, on_gpu())
    convolt.conv(x, w, b)
    assert (w.streams, waits) == ([current.ptr], [])


@pytest.mark.parametrize(("options", "name"), [({}, '"dltensor"'), ({"max_version": (1, 0)}, "versioned")])
def test_a_capsule_keeps_the_memory_until_it_goes(options, name):
    gc.collect()
    before = free_bytes()
    capsule = convolt.to_device(np.zeros(1 << 21)).__dlpack__(stream=new_stream(), **options)
    assert name in repr(capsule)
    assert free_bytes() <= before - (8 << 20)
    del capsule
    assert free_bytes() > before - (8 << 20)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: convolt.conv(X, W[:, :2]), "channels"),
        (lambda: convolt.conv(X, W, B[:3]), "bias"),
        (lambda: convolt.conv(X, W, stride=1.5), "stride must be a whole number"),
        (lambda: convolt.conv(X, W, stride=2**70), "too large"),
        (lambda: convolt.conv(X, W, groups=1.5), "groups must be a whole number"),
        (
            lambda: convolt.pool(X, "average", 2, divisor_override=[2]),
            "divisor_override must be a whole number",
        ),
        (lambda: convolt.to_device(X, dtype=np.float16), "float16.*f16"),
        (lambda: convolt.conv(X, W, padding="full"), "'same', 'valid'"),
        (lambda: convolt.conv(np.ma.masked_less(X, 0), W), "masked"),
        (lambda: convolt.conv(X * 1j, W), "real numbers"),
        (lambda: convolt.conv(X, W, stream=5), "on the host"),
        (lambda: convolt.conv(X, convolt.to_device(W)), "different devices: cpu, cuda:0"),
        (lambda: convolt.conv(convolt.to_device(X), convolt.to_device(W, dtype="f16")), "weight is f16"),
        (lambda: convolt.conv(*on_gpu(), out=convolt.to_device(X)), "y must be 2x4x5x4"),
        (lambda: convolt.conv(*on_gpu(), stream="fast"), "a stream is"),
        (lambda: convolt.pool(X, "median", 2), "'max' or 'average'"),
        (lambda: convolt.pool(X, "max"), "kernel or an output_size"),
        (lambda: convolt.to_device(X, device="gpu"), "'cuda:N'"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(convolt.InputError, match=cause):
        call()
