"""Calls that convolt.torch and torch.nn.functional must agree on."""

import re

import pytest
import torch

CASES = [
    ("conv1d", [(2, 4, 9), (6, 2, 3), (6,)], {"stride": 2, "padding": 1, "groups": 2}),
    ("conv2d", [(2, 3, 8, 7), (4, 3, 3, 2), (4,)], {"stride": (2, 1), "padding": [1, 0], "dilation": 2}),
    ("conv2d", [(3, 6, 6), (4, 3, 3, 3)], {"padding": "same"}),
    ("conv2d", [(0, 3, 6, 6), (4, 3, 3, 3)], {"padding": "valid", "stride": [2]}),
    ("conv3d", [(1, 2, 4, 5, 4), (3, 2, 2, 3, 1)], {}),
    ("conv_transpose1d", [(2, 4, 5), (4, 3, 3)], {"stride": 3, "groups": 2}),
    (
        "conv_transpose2d",
        [(1, 2, 4, 3), (2, 3, 3, 3), (3,)],
        {"stride": 2, "padding": 1, "output_padding": 1},
    ),
    ("conv_transpose3d", [(2, 2, 3, 2), (2, 2, 2, 2, 2)], {"dilation": 2}),
    ("max_pool1d", [(2, 3, 9)], {"kernel_size": 2, "dilation": 2}),
    ("max_pool2d", [(2, 3, 8, 7)], {"kernel_size": 3, "stride": 2, "padding": 1, "ceil_mode": True}),
    ("max_pool3d", [(2, 4, 4, 5)], {"kernel_size": (1, 2, 2), "stride": []}),
    ("avg_pool1d", [(2, 3, 8)], {"kernel_size": 2, "padding": 1, "count_include_pad": False}),
    ("avg_pool2d", [(2, 3, 7, 7)], {"kernel_size": 3, "ceil_mode": True, "divisor_override": 4}),
    ("avg_pool3d", [(1, 2, 4, 4, 4)], {"kernel_size": 2}),
    ("adaptive_max_pool1d", [(2, 3, 7)], {"output_size": 3}),
    ("adaptive_max_pool2d", [(2, 3, 7, 5)], {"output_size": (None, 2)}),
    ("adaptive_max_pool3d", [(1, 2, 3, 4, 5)], {"output_size": 2}),
    ("adaptive_avg_pool1d", [(3, 8)], {"output_size": [2]}),
    ("adaptive_avg_pool2d", [(2, 3, 4, 4)], {"output_size": 1}),
    ("adaptive_avg_pool3d", [(1, 2, 4, 4, 4)], {"output_size": (1, None, 2)}),
]
each_case = pytest.mark.parametrize(("name", "shapes", "options"), CASES, ids=[case[0] for case in CASES])


def whole_numbers(*shape):
    """Sums of their products are exact in every type."""
    return torch.randint(-2, 3, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def channels_last(tensor):
    formats = {4: torch.channels_last, 5: torch.channels_last_3d}
    return tensor.contiguous(memory_format=formats.get(tensor.dim(), torch.contiguous_format))


def assert_same(ours, theirs):
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_stride=theirs.numel() > 0)


def lazily_negated(tensor):
    """Equal to `tensor`, over memory that holds its negation."""
    result = torch.complex(tensor, -tensor).conj().imag
    assert result.is_neg()
    return result


def operators_run(model, *inputs):
    """The output, and those of PyTorch's convolutions and pools that ran."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        y = model(*inputs)
    return y, {event.name for event in profile.events() if re.search("aten::.*(conv|pool)", event.name)}


def small_network():
    """Of 3 channels. No two have the same weights, and its norms are not the identity."""
    nn = torch.nn
    stem = [nn.Conv2d(3, 16, 3, padding=1), nn.BatchNorm2d(16), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    body = [nn.Conv2d(16, 16, 3, padding=1, groups=16), nn.Conv2d(16, 8, 1), nn.BatchNorm2d(8), nn.SiLU()]
    model = nn.Sequential(*stem, *body, nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.Linear(32, 5))
    for norm in (model[1], model[6]):
        for tensor in (norm.weight, norm.bias, norm.running_mean, norm.running_var):
            nn.init.uniform_(tensor, 0.5, 1.5)
    return model.eval()
