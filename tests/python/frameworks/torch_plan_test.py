import pytest
import torch
import torchvision
from torch import nn
from torch.nn import functional

import convolt


class Digits(nn.Module):
    def __init__(self, features):
        super().__init__()
        self.conv1, self.conv2 = nn.Conv2d(1, 32, 3), nn.Conv2d(32, 64, 3)
        self.fc = nn.Linear(features, 10)

    def forward(self, x, temperature=2.0, features_only=False):
        x = functional.max_pool2d(functional.relu(self.conv2(self.conv1(x).relu_())), 2)
        x = functional.dropout(x.view(x.size(0), -1), training=self.training)
        return x if features_only else functional.log_softmax(self.fc(x) / temperature, dim=1)


class Forward(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.w = nn.Parameter(torch.ones(6, 4, 3, 3))
        self.lstm = nn.LSTM(10, 5, 2, batch_first=True, bidirectional=True)
        self.pool = nn.AvgPool2d(3, ceil_mode=True)

    def forward(self, x):
        return self.function(self, x)


def test_a_wrong_linear_size_gets_a_plan_and_the_fix():
    with pytest.warns(UserWarning, match=r"expects 6400 .* write Linear\(9216, 10\)"):
        plan = convolt.plan(Digits(6400), (64, 1, 28, 28))
    assert next(layer.in_features for layer in plan.layers if layer.name == "fc") == 9216
    assert plan.output == (64, 10)


@pytest.mark.filterwarnings("error")
def test_the_module_is_neither_run_nor_changed():
    model = convolt.torch.accelerate(Digits(9216))
    model.conv1.register_forward_hook(lambda *_: pytest.fail("a layer ran"))
    assert convolt.plan(model, "N,1,28,28").output == ("N", 10)
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize(
    "name", ["resnet18", "mobilenet_v3_small", "shufflenet_v2_x0_5", "efficientnet_b0", "convnext_tiny"]
)
def test_each_layer_of_a_real_model_has_pytorchs_shape(name):
    with torch.device("meta"):
        model = torchvision.models.get_model(name).eval()
    plan = convolt.plan(model, (2, 3, 97, 130))
    shapes = {}
    for label, module in model.named_modules():
        if isinstance(module, (nn.Conv2d, nn.MaxPool2d, nn.Linear)):
            module.register_forward_hook(lambda _, __, y, label=label: shapes.update({label: tuple(y.shape)}))
    model(torch.empty(2, 3, 97, 130, device="meta"))
    assert {layer.name: layer.output for layer in plan.layers if layer.name in shapes} == shapes
    assert plan.params == sum(parameter.numel() for parameter in model.parameters())


@pytest.mark.parametrize(
    "function",
    [
        lambda m, x: m.pool(1 - x * 2),
        lambda m, x: functional.conv2d(
            functional.pad(functional.pad(x, (1, 0)), (1, 2, 0, 1), "reflect"), m.w, stride=2
        ),
        lambda m, x: torch.cat([x, functional.interpolate(x[..., ::2, 1:-2], size=x.shape[-2:])], dim=1),
        lambda m, x: torch.stack([x.chunk(3, 2)[2], x.split([6, 2], dim=2)[1]], -1).mean((1, 2)),
        lambda m, x: x.reshape(-1, x.shape[1] // 2, x.size(2) * 10).transpose(-1, 0)[:, None, 0].squeeze(),
        lambda m, x: x.permute(0, 2, 3, 1).flatten(1, 2).unsqueeze(-1).clamp(min=0),
        lambda m, x: x * x.mean([2, 3], keepdim=True).sigmoid().expand_as(x) + torch.ones(10),
        lambda m, x: m.lstm(x[:, 0])[0][:, -1],
        lambda m, x: m.lstm(x[:, 0])[1][0],
        lambda m, x: (
            torch.max(x.view(len(x), 4, -1), 2).values
            + torch.zeros(x.size(0), 4, device="cuda:0" if x.is_cuda else x.device)
        ),
        lambda m, x: x[:, : int(torch.arange(3).sum())] if x.size(2) > 4 else x,
        lambda m, x: functional.unfold(x.to(torch.float64), 3).sort(-1)[0][:, torch.tensor([0, 2])],
    ],
)
def test_tensor_functions_give_pytorchs_shape(function):
    model = Forward(function)
    assert convolt.plan(model, (3, 4, 8, 10)).output == model(torch.zeros(3, 4, 8, 10)).shape


def test_one_layer_and_several_inputs():
    class Sum(nn.Module):
        def forward(self, a, b):
            return {"sum": a + b, "first": a.relu()}

    assert convolt.plan(nn.LazyConv2d(4, 3), (1, 2, 5, 5)).params == 4 * 2 * 9 + 4
    for shapes in ([(2, 1), (1, 3)], ["2,1", "1,3"], {"b": (1, 3), "a": (2, 1)}):
        assert convolt.plan(Sum(), shapes).outputs == {"output.sum": (2, 3), "output.first": (2, 1)}


def test_letters_pass_through_sizes_and_new_tensors():
    def function(m, x):
        y = functional.conv2d(x, m.w, stride=2).flatten(2).transpose(1, 2)
        state = torch.zeros(4, x.size(0), 5)
        y, _ = m.lstm(functional.pad(y, (0, 4)), (state, state))
        return torch.max(y, 2)[0].view(x.shape[0], -1)

    batch, length = convolt.plan(Forward(function), "N,4,H,W").output
    assert (batch, eval(length, {"H": 9, "W": 12})) == ("N", 4 * 5)


def test_an_operation_with_no_rule_has_its_shape_and_no_arena():
    plan = convolt.plan(Forward(lambda m, x: torch.fft.rfft(functional.conv2d(x, m.w)).abs()), (3, 4, 8, 10))
    assert (plan.output, plan.arena_bytes) == ((3, 6, 6, 5), None)
    assert any("fft_rfft" in note for note in plan.notes)


def test_a_test_of_values_that_changes_no_shape_is_followed():
    def checked(m, x):
        assert x.isfinite().all()
        return x[0]

    for function in (checked, lambda m, x: x[0] if x.sum() > 0 else -x[1]):
        plan = convolt.plan(Forward(function), (3, 4, 8, 10))
        assert plan.output == (4, 8, 10)
        assert any("torch_plan_test.py, line" in note for note in plan.notes)


def test_a_module_that_changes_itself_stays_as_it_was():
    def function(m, x):
        m.seen.append(x)
        m.steps += 1
        m.late = nn.Linear(x.size(-1), 2)
        return m.late(m.lazy(x)) * torch.rand(())

    model = Forward(function)
    model.seen, model.lazy = [], nn.LazyConv2d(2, 1)
    model.register_buffer("steps", torch.zeros(()))
    random_state = torch.get_rng_state()
    assert convolt.plan(model, (3, 4, 8, 10)).output == (3, 2, 8, 2)
    assert (model.seen, model.steps, hasattr(model, "late")) == ([], 0, False)
    assert model.lazy.has_uninitialized_params()
    assert torch.equal(torch.get_rng_state(), random_state)


@pytest.mark.parametrize(
    ("model", "shape", "cause"),
    [
        (
            Forward(lambda m, x: x if x.sum() > 0 else x[0]),
            (3, 4, 8, 10),
            r"torch_plan_test.py, line \d+: it depends on a tensor's values",
        ),
        (Forward(lambda m, x: x if x.size(2) > 4 else x[0]), "3,4,H,W", "give a shape with numbers"),
        (Forward(lambda m, x: x.cumprod(1)), "3,4,H,W", "no formula for this use of cumprod"),
        (Forward(lambda m, x: x.view(7, 2, -1)), (3, 4, 8, 10), "layer view"),
        (nn.Sequential(nn.Conv2d(3, 2, 1)), (3, 4, 8, 10), "expects 3 channels"),
        (
            nn.Sequential(nn.Conv2d(4, 2, 1), nn.Flatten(), nn.Linear(160, 2)),
            (4, 8, 10),
            "batch seems to be missing",
        ),
    ],
)
def test_what_cannot_be_planned_is_named(model, shape, cause):
    with pytest.raises(convolt.InputError, match=cause):
        convolt.plan(model, shape)
