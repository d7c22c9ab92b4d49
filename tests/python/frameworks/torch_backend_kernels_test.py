"""torch.compile(backend="convolt") down to the kernels."""

import copy
import gc

import pytest
import torch
from gpu import Graph, driver_counters
from torch import nn
from torch.nn import functional
from torch.nn.utils.parametrizations import weight_norm
from torch_cases import channels_last, small_network
from torch_on_kernels import Kernels

import convolt
from convolt.torch import _subgraph

pytestmark = pytest.mark.skipif(convolt.device_count() == 0, reason="needs a GPU or the simulated one")

TOLERANCES = {torch.float32: 1e-5, torch.float16: 4e-3, torch.bfloat16: 3e-2}


@pytest.fixture(autouse=True)
def kernels(monkeypatch):
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield Kernels(monkeypatch)


def compiled(model, **options):
    return torch.compile(model, backend="convolt", options=options)


def assert_near(y, model, x):
    expected = copy.deepcopy(model).float()(x.float())
    assert (y - expected).abs().max() <= TOLERANCES[y.dtype] * expected.abs().max()


class Reworked(nn.Module):
    """Each of its weights is changed or rearranged before a kernel reads it."""

    def __init__(self):
        super().__init__()
        self.normed = weight_norm(nn.Conv2d(3, 16, 3, padding=1))
        self.both = nn.Parameter(torch.randn(32, 16, 3, 3) / 12)
        self.up = nn.ConvTranspose2d(16, 8, 2, 2)
        self.shuffled = nn.Conv2d(8, 16, 1)
        self.head = nn.Linear(4 * 4 * 4, 3)

    def forward(self, x):
        x = functional.conv2d(self.normed(x), self.both[16:].transpose(2, 3), padding=1)
        x = functional.conv2d(functional.interpolate(x, scale_factor=2), self.both[:16], padding=1)
        x = functional.pixel_shuffle(self.shuffled(self.up(x)), 2)
        return self.head(functional.avg_pool2d(x, 16).flatten(1))


@pytest.mark.parametrize(
    ("make", "dtype", "layout"),
    [
        (small_network, torch.float32, torch.contiguous_format),
        (small_network, torch.float16, torch.channels_last),
        (Reworked, torch.bfloat16, torch.contiguous_format),
        (Reworked, torch.float32, torch.channels_last),
    ],
)
def test_each_call_reads_the_weights(make, dtype, layout):
    model, x = make().to(dtype, memory_format=layout), torch.randn(2, 3, 8, 8).to(dtype, memory_format=layout)
    fast = compiled(model)
    assert_near(fast(x), model, x)
    for tensor, other in zip(model.state_dict().values(), make().state_dict().values(), strict=True):
        tensor.data.copy_(other)
    assert_near(fast(x), model, x)
    assert convolt.torch.explain(fast, x).left == []


def test_autocast_packs_the_weights_as_they_are():
    model, x = small_network(), torch.randn(2, 3, 8, 8)
    with torch.autocast("cpu", torch.float16):
        y = compiled(model)(x)
    assert y.dtype == torch.float16
    assert_near(y, model, x)


def test_more_layers_take_no_more_launches_to_prepare():
    def launches(depth):
        layers = [each for _ in range(depth) for each in (nn.Conv2d(8, 8, 1), nn.BatchNorm2d(8), nn.ReLU())]
        model, x = nn.Sequential(*layers).eval().half(), channels_last(torch.randn(1, 8, 4, 4).half())
        fast = compiled(model)
        assert_near(fast(x), model, x)
        return convolt.torch.explain(fast, x).engines[0].weight_launches

    # A launch holds some 40 jobs.
    assert 0 < launches(3) == launches(30) < launches(50) <= 2 * launches(3)


def test_frozen_weights_are_packed_once_for_each_model_and_go_with_it():
    first, second, x = small_network(), small_network(), torch.randn(2, 3, 8, 8)
    before = len(_subgraph._FrozenWeights.known)
    y = compiled(first, frozen=True)(x)
    assert_near(y, first, x)
    assert_near(compiled(second, frozen=True)(x), second, x)
    first[0].weight.data.zero_()
    assert torch.equal(compiled(first, frozen=True)(x), y)
    del second
    gc.collect()
    assert len(_subgraph._FrozenWeights.known) == before + 1


def test_frozen_weights_serve_other_sizes():
    model = small_network().half()
    fast = compiled(model, frozen=True)
    for shape in [(2, 3, 8, 8), (1, 3, 40, 24), (3, 3, 9, 8), (1, 3, 40, 24)]:
        x = torch.randn(shape).half()
        assert_near(fast(x), model, x)


def test_sizes_that_change_come_to_share_their_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))
    model = nn.Sequential(nn.Conv1d(8, 24, 3), nn.GroupNorm(3, 24), nn.ReLU(), nn.Conv1d(24, 8, 3, 2))
    fast, counts = torch.compile(model, backend="convolt", dynamic=True), []
    for length in (101, 80, 93, 111, 75, 122):
        x = torch.randn(2, 8, length)
        assert_near(fast(x), model, x)
        counts.append(len([*tmp_path.glob("kernels/*")]))
    assert 0 < counts[0] < counts[2] == counts[-1]


@pytest.mark.parametrize("frozen", [False, True])
def test_a_cuda_graph(kernels, monkeypatch, frozen):
    model, x = small_network(), torch.randn(2, 3, 8, 8)
    fast, graph = compiled(model, frozen=frozen), Graph()
    y = fast(x)
    kernels.capture_next(graph)
    assert fast(x).isnan().all()
    outputs = kernels.outputs
    torch.compiler.reset()
    gc.collect()
    graph.replay()
    assert torch.equal(outputs[0], y)
    kernels.twin(model[0].weight.mul_(2))
    graph.replay()
    assert torch.equal(outputs[0], y) == frozen


def test_a_warm_call_takes_all_its_memory_from_pytorch(kernels):
    fast, x = compiled(small_network()), torch.randn(2, 3, 8, 8)
    fast(x)
    before = driver_counters().allocations
    fast(x)
    assert driver_counters().allocations - before == len(kernels.allocated)


def test_max_autotune_times_kernels(monkeypatch, tmp_path):
    monkeypatch.setenv("CONVOLT_CACHE_DIR", str(tmp_path))
    model, x = nn.MaxPool2d(2), torch.randn(1, 2, 4, 4)
    for mode, is_tuned in (("default", False), ("max-autotune", True)):
        assert torch.equal(torch.compile(lambda x: model(x), backend="convolt", mode=mode)(x), model(x))
        assert any(tmp_path.glob("tuning/*")) == is_tuned
