import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu import ROOT, Foreign, Graph, Managed, driver_counters, free_bytes, new_stream

import convolt


def assert_close(scores, logits):
    np.testing.assert_allclose(scores, logits, rtol=0, atol=1e-4)


@pytest.fixture
def doubler(tmp_path):
    """Three launches, so that it has an arena and replays a graph. It doubles each maximum of four."""
    path = tmp_path / "net.txt"
    path.write_text("MaxPool1d(2) Conv1d(1, 1, 1, bias=False) MaxPool1d(2)")
    return lambda **options: convolt.load(path, {"1.weight": [[[2]]]}, **options)


def ramp(length):
    x = np.arange(length, dtype=np.float32).reshape(1, 1, -1)
    return x, 2 * x[..., 3::4]


@pytest.mark.parametrize("device", ["cpu", "cuda", "auto"])
def test_reads_the_digits_at_any_batch(digits, drawn, logits, device):
    model = digits(device=device)
    assert model.device == ("cpu" if device == "cpu" else "cuda:0")
    assert_close(model(drawn[:1]), logits[:1])
    assert_close(model(drawn[1:3].astype(np.float64)), logits[1:3])


def test_device_arrays_stay_on_the_device(digits, drawn, logits):
    scores = digits()(Foreign(convolt.to_device(drawn[:1])))
    assert isinstance(scores, convolt.DeviceArray)
    assert_close(scores.numpy(), logits[:1])


def test_a_pickle_needs_none_of_the_files(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/onnx/networks/causal-dynamo", tmp_path / "model")
    x, y = np.load(folder / "input_0.npy"), np.load(folder / "output_0.npy")
    model = convolt.load(folder / "model.onnx", device="cpu")
    for name in ("model.onnx", "model.onnx.data"):
        (folder / name).write_bytes(b"")
    assert_close(model(x), y)
    assert_close(pickle.loads(pickle.dumps(model))(x), y)


def test_a_model_that_has_run_pickles(doubler):
    model, (x, y) = doubler(device="cuda"), ramp(8)
    model(convolt.to_device(x))
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(model))(x), y)


def test_weights_are_copied_when_loaded(tmp_path):
    (tmp_path / "net.txt").write_text("Linear(1, 1, bias=False)")
    weight = np.full((1, 1), 3, np.float32)
    model = convolt.load(tmp_path / "net.txt", {"0.weight": weight}, device="cpu")
    weight[:] = 0
    assert model([[2]]).item() == 6


def test_a_captured_run_outlives_later_shapes(doubler):
    model, (x, y), graph = doubler(), ramp(8), Graph()
    given, out = convolt.to_device(x), convolt.to_device(np.zeros_like(y))
    with graph.capture() as stream:
        model(given, out=out, stream=stream)
    for length in range(16, 96):
        x_other, y_other = ramp(112 - length)
        np.testing.assert_array_equal(model(convolt.to_device(x_other), stream=stream).numpy(), y_other)
    assert not out.numpy().any()
    graph.replay()
    np.testing.assert_array_equal(out.numpy(), y)


def test_the_shapes_of_a_stream_share_one_arena(doubler):
    model, length = doubler(), 1 << 17
    before = free_bytes()
    for extra in range(0, 64, 8):
        model(convolt.to_device(ramp(length + extra)[0]))
    assert before - free_bytes() < 2 * convolt.plan(model._recipe.name, (1, 1, length)).arena_bytes + (
        2 << 20
    )


def test_a_warm_call_on_host_arrays_makes_no_allocation_stream_or_graph(doubler):
    model, (x, y) = doubler(), ramp(8)
    model(-x)
    before = driver_counters()
    np.testing.assert_array_equal(model(x), y)
    after = driver_counters()
    assert (after.allocations, after.streams, after.graphs) == (
        before.allocations,
        before.streams,
        before.graphs,
    )


def test_nothing_captures_or_waits_for_the_whole_device_and_nothing_is_left(doubler):
    stream = new_stream()
    before, model = driver_counters(), doubler()
    model(ramp(8)[0])
    # More sizes than it keeps contexts for, and with their work still queued when those go.
    results = [model(convolt.to_device(ramp(length)[0]), stream=stream) for length in range(8, 288, 4)]
    del model
    assert all(np.array_equal(y.numpy(), ramp(4 * y.shape[2])[1]) for y in results)
    del results
    after = driver_counters()
    assert (after.captures, after.device_waits) == (before.captures, before.device_waits)
    assert after.live_objects == before.live_objects


def test_dropping_a_model_leaves_the_callers_capture_whole(doubler):
    kept, dropped, (x, y), graph = doubler(), doubler(), ramp(8), Graph()
    given, out = convolt.to_device(x), convolt.to_device(np.zeros_like(y))
    earlier = dropped(given, stream=graph.stream)
    with graph.capture() as stream:
        del dropped
        kept(given, out=out, stream=stream)
    graph.replay()
    np.testing.assert_array_equal(out.numpy(), y)
    np.testing.assert_array_equal(earlier.numpy(), y)


def test_managed_memory(doubler):
    x, y = ramp(8)
    out = Managed(np.zeros_like(y))
    doubler()(Managed(x), out=out)
    np.testing.assert_array_equal(out.values, y)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_unused_weights_are_refused_unless_leniency_is_asked_for(doubler, device):
    path, (x, y) = doubler()._recipe.name, ramp(8)
    weights = {"1.weight": [[[2]]], "1.bias": [5], "2.num_batches_tracked": 3}
    for passed in (lambda model: model, lambda model: pickle.loads(pickle.dumps(model))):
        with pytest.raises(convolt.InputError, match=r"never reads the weight '1\.bias';.*strict"):
            passed(convolt.load(path, weights, device=device))(x)
        np.testing.assert_array_equal(passed(convolt.load(path, weights, device=device, strict=False))(x), y)


def test_tuning_is_an_option_that_a_pickle_keeps_and_captures_nothing(doubler, tmp_path, monkeypatch):
    x, y = ramp(8)
    cache = tmp_path / "cache"
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(cache))
    np.testing.assert_array_equal(doubler()(x), y)
    assert not list(cache.glob("tuning/*"))
    before = driver_counters()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(doubler(tune=True)))(x), y)
    assert list(cache.glob("tuning/*"))
    after = driver_counters()
    assert (after.captures, after.device_waits) == (before.captures, before.device_waits)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_model_may_have_no_inputs(tmp_path, device):
    def field(number, payload):
        return bytes([number << 3 | 2, len(payload)]) + payload

    # ONNX for y = Relu(w), where w holds two floats.
    node = field(1, b"w") + field(2, b"y") + field(4, b"Relu")
    w = b"\x08\x02\x10\x01" + field(8, b"w") + field(9, np.float32([-1, 3]).tobytes())
    graph = field(1, node) + field(5, w) + field(12, field(1, b"y"))
    (tmp_path / "model.onnx").write_bytes(field(7, graph) + field(8, b"\x10\x14"))
    model = convolt.load(tmp_path / "model.onnx", device=device)
    assert model().tolist() == [0, 3]
    with pytest.raises(convolt.InputError, match="takes no input, and 1"):
        model([1])


def test_threads_share_a_model(doubler):
    model = doubler()

    def serve(length):
        x, y = ramp(length)
        np.testing.assert_array_equal(model(convolt.to_device(x), stream=new_stream()).numpy(), y)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(serve, [8, 12] * 8))


def test_a_call_releases_the_gil(digits, drawn):
    # With so long an interval, this thread runs again only when the other gives up the GIL of its own accord.
    model, state = digits(device="cpu"), []
    model(drawn[:1])
    runner = model._runner(None)
    worker = threading.Thread(target=lambda: (runner.run_on_host_arrays([drawn]), state.append("done")))
    interval = sys.getswitchinterval()
    sys.setswitchinterval(100)
    try:
        worker.start()
        seen = list(state)
    finally:
        sys.setswitchinterval(interval)
    worker.join()
    assert (seen, state) == ([], ["done"])


def test_a_tensor_runs_on_its_own_gpu(doubler):
    if convolt.device_count() < 2:
        pytest.skip("needs two GPUs")
    x, y = ramp(8)
    second = convolt.to_device(x, device="cuda:1")
    result = doubler()(second)
    assert result.device == "cuda:1"
    np.testing.assert_array_equal(result.numpy(), y)
    with pytest.raises(convolt.InputError, match="model is on cuda:0, and its input on cuda:1"):
        doubler(device="cuda")(second)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda load, x: load()(x, x), "takes input, and 2"),
        (lambda load, x: load()(x[0, 0]), "axes|rank"),
        (lambda load, x: load()(x, out=x), "out= is for tensors on a GPU"),
        (lambda load, x: load()(convolt.to_device(x, dtype="f16")), "must be 1x1x8 of f32"),
        (lambda load, x: load(device="cpu")(convolt.to_device(x)), "model is on cpu"),
        (lambda load, x: load(device="tpu"), "'cuda:N'"),
        (lambda load, x: convolt.load(load()._recipe.name)(x), "1.weight"),
        (lambda load, x: convolt.load("missing.onnx"), "missing.onnx"),
        (lambda load, x: convolt.load(load()), "path of an .onnx file.*not a Model"),
        (lambda load, x: convolt.load(b"bytes"), "not a bytes"),
        (lambda load, x: convolt.load("a\0b"), "path"),
        (lambda load, x: convolt.load(load()._recipe.name, [x]), "state dict, not a list"),
        (lambda load, x: convolt.load(load()._recipe.name, x), "state dict, not a ndarray"),
        (lambda load, x: convolt.load(load()._recipe.name, {1: x}), "must be a str, not 1"),
        (
            lambda load, x: convolt.load(load()._recipe.name, {"state": {"a": x}}),
            "weight 'state'.*real numbers",
        ),
        (lambda load, x: load(dtype=np.float16), "float16.*f16"),
        (lambda load, x: load(layout=1), "nhwc"),
        (lambda load, x: load(dialect=1), "keras"),
        (lambda load, x: load()([[1], [2, 3]]), "list cannot be read as a tensor"),
        (lambda load, x: convolt.load(load()._recipe.name, {"\x1b[2J": x})(x), r"\\x1b\[2J"),
    ],
)
def test_bad_input_names_its_cause(doubler, call, cause):
    with pytest.raises(convolt.InputError, match=cause):
        call(doubler, ramp(8)[0])


@pytest.mark.parametrize("sizes", ["1,1,300..340", (1, 1, range(300, 341))])
def test_no_size_in_a_compiled_range_compiles(doubler, sizes, tmp_path, monkeypatch):
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path / "cache"))
    model = doubler(dtype="f16" if isinstance(sizes, str) else "tf32")
    model.compile(sizes)
    compiled = sorted(tmp_path.glob("cache/kernels/*"))
    for x, y in map(ramp, range(300, 341)):
        np.testing.assert_array_equal(model(x), y)
    assert sorted(tmp_path.glob("cache/kernels/*")) == compiled != []
    with pytest.raises(convolt.InputError, match="not a range"):
        model.compile("1,1,300..")
