import copy
import pickle

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch_cases import assert_same, operators_run, whole_numbers

import convolt

X = whole_numbers(2, 3, 12, 12)


def network():
    torch.manual_seed(0)
    return nn.Sequential(
        nn.Conv2d(3, 4, 3, padding=1, padding_mode="reflect"),
        nn.BatchNorm2d(4),
        nn.Sequential(nn.MaxPool2d(3, 2, ceil_mode=True), nn.ConvTranspose2d(4, 4, 3, 2, output_padding=1)),
        nn.Conv2d(4, 4, 3, padding="same", groups=2, bias=False),
        nn.AvgPool2d(2, divisor_override=3),
        nn.AdaptiveMaxPool2d((None, 3)),
        nn.Flatten(2),
        nn.AvgPool1d(2),
        nn.AdaptiveAvgPool1d(2),
    ).eval()


@pytest.mark.parametrize("carry", [lambda m: m, copy.deepcopy, lambda m: pickle.loads(pickle.dumps(m))])
def test_accelerate_moves_every_convolution_and_pool(carry):
    model = carry(convolt.torch.accelerate(network()))
    y, names = operators_run(model, X)
    assert not names
    assert len(operators_run(network(), X)[1]) > 5
    torch.testing.assert_close(y, network()(X))
    assert list(model.state_dict()) == list(network().state_dict())


@torch.no_grad()
def test_an_accelerated_model_compiles_and_exports():
    model = convolt.torch.accelerate(network())
    torch.testing.assert_close(torch.compile(model, backend="aot_eager", fullgraph=True)(X), network()(X))
    torch.testing.assert_close(torch.export.export(model, (X,)).module()(X), network()(X))


@pytest.mark.parametrize(
    "change",
    [
        lambda conv: conv.weight.neg_(),
        lambda conv: conv.weight.data.neg_(),
        lambda conv: conv.weight.detach().numpy().fill(1),
        lambda conv: setattr(conv, "weight", nn.Parameter(whole_numbers(5, 3, 2, 2))),
        lambda conv: conv.load_state_dict({"weight": whole_numbers(4, 3, 3, 3) + 1}),
        lambda conv: setattr(conv, "stride", (2, 2)),
    ],
)
@torch.no_grad()
def test_nothing_is_served_stale(change):
    conv = convolt.torch.accelerate(nn.Conv2d(3, 4, 3, bias=False))
    conv.weight.copy_(whole_numbers(4, 3, 3, 3))
    conv(X)
    change(conv)
    assert_same(conv(X), functional.conv2d(X, conv.weight, stride=conv.stride))


def test_training_fails_clearly():
    with pytest.raises(convolt.InputError, match="has no gradients"):
        convolt.torch.accelerate(network())(X).sum().backward()


def test_a_transposed_convolution_takes_an_output_size():
    up = convolt.torch.accelerate(nn.ConvTranspose2d(3, 2, 3, stride=2))
    assert up(X, output_size=[26, 25]).shape == (2, 2, 26, 25)


@pytest.mark.parametrize("device", ["cpu", "auto"])
def test_a_loaded_model_takes_a_state_dict_and_cpu_tensors(tmp_path, device):
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4)).eval()
    (tmp_path / "net.txt").write_text(repr(model))
    loaded = convolt.load(tmp_path / "net.txt", model.state_dict(), device=device)
    torch.testing.assert_close(loaded(X.bfloat16()), model(X))
