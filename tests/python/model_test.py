import pickle
import shutil
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from gpu import ROOT, Foreign, Graph, free_bytes, new_stream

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
    ],
)
def test_bad_input_names_its_cause(doubler, call, cause):
    with pytest.raises(convolt.InputError, match=cause):
        call(doubler, ramp(8)[0])
