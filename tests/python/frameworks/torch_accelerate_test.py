"""`accelerate` on models with a `forward` of their own, subclassed layers and parametrisations."""

import copy
import inspect
import io
from concurrent.futures import ThreadPoolExecutor

import onnxruntime
import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.nn.utils import parametrizations, parametrize
from torch_cases import assert_same, each_case, operators_run, whole_numbers

import convolt
from convolt.torch import accelerate

X = whole_numbers(2, 3, 12, 12)


class Standardised(nn.Conv2d):
    def forward(self, x):
        return functional.conv2d(x, self.weight - self.weight.mean(), self.bias, padding=self.padding)


class Causal(nn.Conv2d):
    def forward(self, x):
        return super().forward(functional.pad(x, (2, 0, 2, 0)))


class Renamed(nn.MaxPool2d):
    pass


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.body = nn.Sequential(
            Standardised(3, 4, 3, padding=1), Causal(4, 4, 3), Renamed(2), nn.Conv2d(4, 4, 1)
        )

    def forward(self, x, scale=1):
        return functional.adaptive_avg_pool2d(torch.max_pool2d(self.body(x), 2), 2) * scale


class Calls(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def assert_all_moved(model, expected):
    y, left = operators_run(model, X)
    assert not left
    torch.testing.assert_close(y, expected)


def saved_and_loaded(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


@pytest.mark.parametrize("carry", [lambda m: m, accelerate, copy.deepcopy, saved_and_loaded])
def test_moves_subclasses_and_functions(carry):
    expected, names = operators_run(Net(), X)
    assert len(names) > 3
    model = carry(accelerate(Net()))
    assert_all_moved(model, expected)
    assert type(model).__bases__ == (Net,)
    assert repr(model) == repr(Net()).replace("Conv2d", "ConvoltConv2d")
    assert inspect.signature(model.forward) == inspect.signature(Net().forward)
    assert list(model.state_dict()) == list(Net().state_dict())


@each_case
def test_moves_each_function(name, shapes, options):
    model = Calls(lambda *inputs: getattr(functional, name)(*inputs, **options))
    inputs = [whole_numbers(*shape) for shape in shapes]
    expected = model(*inputs)
    y, left = operators_run(accelerate(model), *inputs)
    assert not left
    torch.testing.assert_close(y, expected)


@pytest.mark.parametrize("layer", [nn.Conv2d, nn.ConvTranspose2d, Causal])
def test_moves_a_parametrised_layer_and_not_its_copy(layer):
    original = parametrizations.weight_norm(layer(3, 4, 3))
    model = accelerate(copy.deepcopy(original))
    expected, names = operators_run(original, X)
    assert names
    assert_all_moved(model, expected)
    assert convolt.plan(model, X.shape).outputs == convolt.plan(original, X.shape).outputs
    assert_all_moved(parametrize.remove_parametrizations(model, "weight"), expected)
    torch.testing.assert_close(original(X), expected)


def test_moves_a_lazy_layer():
    model = accelerate(nn.LazyConv2d(4, 3))
    first, left = operators_run(model, X)
    assert not left
    assert_all_moved(model, functional.conv2d(X, model.weight, model.bias))
    assert_same(model(X), first)


def test_moves_a_static_forward():
    class Pool(nn.Module):
        @staticmethod
        def forward(x):
            return functional.max_pool2d(x, 2)

    assert_all_moved(accelerate(Pool()), Pool()(X))


def test_follows_a_forward_that_is_replaced_later(monkeypatch):
    model = accelerate(Net())
    monkeypatch.setattr(Net, "forward", lambda _, x: functional.max_pool2d(x, 3))
    assert_all_moved(model, functional.max_pool2d(X, 3))


def test_moves_a_traced_module():
    assert_all_moved(accelerate(torch.fx.symbolic_trace(Net())), Net()(X))


def test_the_innermost_choice_of_tf32_holds():
    model = accelerate(Net(), tf32=True)
    accelerate(model.body[1])
    nodes = torch.export.export(model, (X,)).graph.nodes
    assert [node.args[-1] for node in nodes if node.target == torch.ops.convolt.conv.default] == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "function",
    [
        lambda x: functional.max_pool2d(x, 2, return_indices=True),
        lambda x: functional.adaptive_max_pool2d(x, 2, return_indices=True),
        nn.MaxPool2d(2, return_indices=True),
        lambda x: functional.max_pool2d(x.long(), 2),
        lambda x: functional.conv2d(input=x.double(), weight=x.double()),
        lambda x: functional.conv2d(x.cfloat(), x.cfloat()),
        lambda x: functional.avg_pool2d(x.to_mkldnn(), 2).to_dense(),
    ],
)
def test_leaves_to_pytorch_what_it_cannot_compute(function):
    expected = function(X)
    y, left = operators_run(accelerate(Calls(function)), X)
    assert left
    torch.testing.assert_close(y, expected, rtol=0, atol=0)


def test_nothing_else_is_moved():
    def pool_runs_on_pytorch():
        return operators_run(lambda: functional.max_pool2d(X, 2))[1]

    def interrupt():
        raise KeyboardInterrupt

    with ThreadPoolExecutor(1) as other_thread:
        assert accelerate(Calls(lambda: other_thread.submit(pool_runs_on_pytorch).result()))()
    with pytest.raises(KeyboardInterrupt):
        accelerate(Calls(Calls(interrupt)))()
    assert pool_runs_on_pytorch()
    assert operators_run(Net(), X)[1]


@torch.no_grad()
def test_a_transformer_keeps_its_fused_path():
    """That path gives zeros at padded positions, and the other does not."""

    class Encoder(nn.Module):
        def __init__(self):
            super().__init__()
            self.layers = nn.TransformerEncoder(nn.TransformerEncoderLayer(12, 2, 8, batch_first=True), 1)

        def forward(self, x):
            return self.layers(x, src_key_padding_mask=torch.arange(12) >= torch.tensor([[12], [9], [5]]))

    model = Encoder().eval()
    expected = model(X[0])
    assert not expected[2, 5:].any()
    assert_same(accelerate(model)(X[0]), expected)


CAPTURES = {
    "compile": lambda model: torch.compile(model, backend="aot_eager", fullgraph=True),
    "export": lambda model: torch.export.export(model, (X,)).module(),
    "strict export": lambda model: torch.export.export(model, (X,), strict=True).module(),
    "trace": lambda model: torch.jit.trace(model, X),
}


@pytest.mark.parametrize("capture", CAPTURES.values(), ids=CAPTURES)
@torch.no_grad()
def test_a_captured_model_stays_moved(capture):
    captured = capture(accelerate(Net()))
    captured(X)
    assert_all_moved(captured, Net()(X))


class FilterOfEachSample(nn.Module):
    def forward(self, x):
        return functional.conv2d(x.reshape(1, -1, 12, 12), x[..., :3, :3], groups=x.size(0))


ANY_BATCH = [{0: torch.export.Dim.DYNAMIC}]


@pytest.mark.parametrize(
    "capture",
    [
        lambda model: torch.export.export(model, (X,), dynamic_shapes=ANY_BATCH).module(),
        lambda model: torch.compile(model, backend="aot_eager", fullgraph=True, dynamic=True),
    ],
)
def test_an_argument_taken_from_sizes_follows_them(capture):
    captured, x = capture(accelerate(FilterOfEachSample())), whole_numbers(5, 3, 12, 12)
    captured(X)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_same(captured(x), FilterOfEachSample()(x))


def test_a_traced_window_taken_from_sizes_follows_them():
    traced = torch.jit.trace(accelerate(Calls(lambda x: functional.max_pool2d(x, x.shape[2:]))), X)
    x = whole_numbers(2, 3, 30, 5)
    assert_same(traced(x), x.amax((2, 3), keepdim=True))


@pytest.mark.parametrize("dynamo", [False, True])
def test_an_accelerated_model_exports_to_onnx(tmp_path, dynamo):
    def network():
        return nn.Sequential(
            Net().body,
            Calls(lambda x: functional.avg_pool2d(x, 2)),
            nn.ConvTranspose2d(4, 6, 3, (3, 2), 1, (2, 1), groups=2, dilation=2),
            nn.Conv2d(6, 4, 3, padding="same"),
            nn.AvgPool2d(3, 2, 1, count_include_pad=False),
            nn.MaxPool2d(2, 2, ceil_mode=True),
            nn.AdaptiveAvgPool2d(1),
        )

    torch.onnx.export(accelerate(network()).eval(), (X,), tmp_path / "net.onnx", dynamo=dynamo)
    session = onnxruntime.InferenceSession(tmp_path / "net.onnx")
    [y] = session.run(None, {session.get_inputs()[0].name: X.numpy()})
    torch.testing.assert_close(torch.from_numpy(y), network()(X))


@torch.no_grad()
def test_blocks_with_graph_breaks_all_compile():
    """There are more kinds of block than Dynamo would compile for one function."""

    def block(index):
        def forward(self, x):
            x = functional.max_pool2d(x, 1) + index
            torch._dynamo.graph_break()
            return functional.avg_pool2d(x, 1) * 2

        forward.__code__ = forward.__code__.replace()
        return type(f"Block{index}", (nn.Module,), {"forward": forward})()

    def backend(graph, _):
        targets.extend(node.target for node in graph.graph.nodes)
        return graph

    targets, blocks = [], [block(index) for index in range(10)]
    expected = nn.Sequential(*blocks)(X)
    compiled = nn.Sequential(*(torch.compile(accelerate(each), backend=backend) for each in blocks))
    assert_same(compiled(X), expected)
    assert targets.count(torch.ops.convolt.pool.default) == 20


def test_an_accelerated_model_plans_as_before():
    assert str(convolt.plan(accelerate(Net()), X.shape)) == str(convolt.plan(Net(), X.shape))
