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


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (Forward(lambda m, x: x if x.sum() > 0 else -x), "cannot follow Forward.forward.*ONNX"),
        (Forward(lambda m, x: torch.fft.fft(x)), "does not know the function fft_fft"),
        (Forward(lambda m, x: x.view(7, -1)), "layer view"),
        (nn.Sequential(nn.Softmin(1)), r"layer 0 \(Softmin\)"),
        (nn.Sequential(nn.Conv2d(3, 2, 1)), "expects 3 channels"),
    ],
)
def test_what_cannot_be_planned_is_named(model, cause):
    with pytest.raises(convolt.InputError, match=cause):
        convolt.plan(model, (3, 4, 8, 10))
