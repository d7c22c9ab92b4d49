"""convolt.load of a module."""

import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_cases import small_network

import convolt


class Mixed(nn.Module):
    """It has two inputs, attention, a hook, and constants that only PyTorch can compute."""

    def __init__(self):
        super().__init__()
        self.conv = nn.utils.spectral_norm(nn.Conv2d(3, 4, 3, padding=1))
        self.conv.register_forward_hook(doubled)
        self.table = nn.Parameter(torch.randn(9))
        self.register_buffer("order", torch.tensor([8, 0, 3, 3]))
        self.offset = torch.randn(4, 1, 1)

    def forward(self, x, y, gain=0.5):
        self.ramp = torch.arange(x.shape[-1]).float().cumsum(0)
        x = self.conv(x.mul_(gain)) * self.table[self.order, None, None] + self.offset + self.ramp / 9
        return {"a": functional.scaled_dot_product_attention(x, x, x), "b": (x.mean((2, 3)) + y, None)}


def doubled(module, inputs, output):
    return 2 * output


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@torch.no_grad()
def test_it_runs_at_any_size_and_pickles(device):
    torch.manual_seed(0)
    module = Mixed().eval()
    model = convolt.load(module, device=device)
    assert model.inputs == ["x", "y"]
    for shape, each in (
        ((2, 3, 5, 6), model),
        ((1, 3, 4, 9), model),
        ((1, 3, 4, 9), pickle.loads(pickle.dumps(model))),
    ):
        x, y = torch.randn(shape), torch.randn(4)
        ours = each(x, y)
        expected = module(x, y)
        torch.testing.assert_close(ours, (expected["a"], expected["b"][0]), rtol=1e-4, atol=1e-4)


@torch.no_grad()
def test_it_copies_the_module_in_evaluation_mode():
    module, x = small_network().bfloat16(), torch.randn(2, 3, 8, 8)
    model = convolt.load(module.train(), device="cpu")
    assert module.training
    expected = module.float().eval()(x)
    module[0].weight.zero_()
    torch.testing.assert_close(model(x), expected)


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("count", torch.zeros(1))

    def forward(self, x):
        return self.function(self, x)


@pytest.mark.parametrize(
    ("module", "cause"),
    [
        (Step(lambda _, x: x.cumsum(1)), "cumsum cannot run.*torch.compile"),
        (Step(lambda _, x: x + torch.randn(3)), "randn cannot run"),
        (Step(lambda self, x: x + self.count.add_(1)), "changes count"),
        (Step(lambda _, x: x if x.sum() > 0 else -x), "cannot export Step for 1x3"),
        (Step(lambda _, x: 3), "gives no tensor"),
        (nn.Linear(4, 2), "cannot export Linear for 1x3"),
        (nn.LazyLinear(2), "lazy or meta"),
    ],
)
def test_what_it_cannot_run_is_named(module, cause):
    with pytest.raises(convolt.InputError, match=cause):
        convolt.load(module, device="cpu")(torch.ones(1, 3))


def test_a_module_has_its_own_weights():
    with pytest.raises(convolt.InputError, match="takes no weights"):
        convolt.load(nn.ReLU(), {})
