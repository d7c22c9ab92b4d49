"""torch.compile(backend="convolt") on CPU tensors: what it takes, what it leaves, and that it is eager."""

import copy

import pytest
import torch
from torch import nn
from torch.nn import functional
from torch.utils._pytree import tree_leaves
from torch_cases import channels_last, each_case, operators_run, small_network, whole_numbers

import convolt

W = whole_numbers(4, 4, 3, 3) / 4
V = torch.tensor([0.5, 1.0, 1.5, 2.0])


@pytest.fixture(autouse=True)
def fresh():
    torch.compiler.reset()
    torch.manual_seed(0)
    with torch.no_grad():
        yield


def compiled(function, **arguments):
    return torch.compile(function, backend="convolt", **arguments)


def conv(x):
    return functional.conv2d(x, W.to(x.dtype), padding=1)


def check(function, *inputs, **tolerances):
    """It gives eager's values and strides, and leaves its inputs as eager does. Returns the report."""
    ours, theirs = copy.deepcopy(inputs), copy.deepcopy(inputs)
    fast = compiled(function, fullgraph=True)
    torch.manual_seed(1)
    expected = function(*theirs)
    torch.manual_seed(1)
    result = fast(*ours)
    torch.testing.assert_close((result, ours), (expected, theirs), check_stride=True, **tolerances)
    return convolt.torch.explain(fast, *ours)


def left(report):
    return [each.operator for each in report.left]


@each_case
def test_every_convolution_and_pool(name, shapes, options):
    report = check(
        lambda *tensors: getattr(functional, name)(*tensors, **options), *(whole_numbers(*s) for s in shapes)
    )
    assert len(report.engines) == (0 not in shapes[0])


STEPS = {
    "activations": lambda y: [
        *(
            getattr(functional, name)(y)
            for name in ("relu", "relu6", "leaky_relu", "elu", "celu", "selu", "gelu")
        ),
        *(
            getattr(functional, name)(y)
            for name in ("silu", "mish", "sigmoid", "tanh", "logsigmoid", "softplus")
        ),
    ],
    "activations with arguments": lambda y: [
        functional.leaky_relu(y, 0.3),
        functional.elu(y, 0.7),
        functional.gelu(y, approximate="tanh"),
        functional.softplus(y, 2, 1),
        functional.hardtanh(y, -0.5, 2),
        functional.hardswish(y),
        functional.hardsigmoid(y),
        functional.prelu(y, V),
        functional.glu(y, 1),
        y.softmax(1),
        y.log_softmax(-1),
    ],
    "arithmetic": lambda y: [
        *(1 - y, torch.sub(y, V[:, None, None], alpha=2), 2 / (y * y + 1), y**3, 2**y, -y.abs().sqrt()),
        *(y.clamp(-1, 0.5), y.clamp(max=0), y.clamp_min(1), y.maximum(-y), y.sin() * y.cos().exp().erf()),
        *(
            y.square().add(1).rsqrt(),
            y.abs().log1p().expm1(),
            y + torch.ones_like(y),
            y.new_full((6,), 3) * y,
        ),
    ],
    "reductions": lambda y: [
        *(y.sum(), y.sum(1), y.mean((2, 3), True), y.amax((0, 2)), y.max(1)[0], y.min(-1, True)[0]),
        *(y.var(1), y.std((1, 2), unbiased=False), y.logsumexp(1), y.norm(dim=1), y.norm(1, dim=2)),
    ],
    "norms": lambda y: [
        functional.batch_norm(y, V, V, V, V, eps=0.1),
        functional.batch_norm(y, None, None, V, training=True, eps=0.1),
        functional.instance_norm(y, weight=V, eps=0.1),
        functional.instance_norm(y, V, V, use_input_stats=False),
        functional.group_norm(y, 2, V, V, 0.1),
        functional.layer_norm(y.movedim(1, -1), (4,), V, V, 0.1),
        functional.rms_norm(y, (5, 6)),
        functional.normalize(y),
    ],
    "resizing": lambda y: [
        functional.interpolate(y, scale_factor=1.7),
        functional.interpolate(y, (7, 4), mode="nearest-exact"),
        functional.interpolate(y, scale_factor=2, mode="bilinear"),
        functional.interpolate(y, (8, 9), mode="bilinear", align_corners=True),
        *(functional.pad(y, (1, 2, 0, 3), mode) for mode in ("reflect", "replicate", "circular")),
        functional.pad(y, (-1, 2), value=3),
        functional.pixel_shuffle(y, 2),
        functional.pixel_unshuffle(y[..., 1:, :], 2),
    ],
    "views": lambda y: [
        each + 1
        for each in (
            *(
                y[:, 1:, ::2, -3:],
                y[1],
                y.reshape(-1, 10),
                y.flatten(1),
                y.permute(3, 0, 2, 1),
                y[:1].squeeze(),
            ),
            *(
                *y.chunk(3, 1),
                *y.split([1, 4], 2),
                *y.unbind(),
                y.flip(1, 3),
                y.roll(2, 3),
                y.repeat(1, 2, 1, 1),
            ),
            *(torch.cat([y, y * 2], 1), torch.stack([y, -y], 2), y[:, :1].expand(-1, 3, -1, -1)),
            y.repeat_interleave(2, 1),
        )
    ],
    "products": lambda y: [
        functional.linear(y.flatten(2), W.flatten()[:60].view(2, 30), V[:2]),
        y @ y.transpose(2, 3),
        torch.einsum("bchw,bdhw->bcd", y, y),
        torch.addmm(V, y[0, 0, :, :4], W[:, :, 0, 0], beta=2, alpha=3),
    ],
}


@pytest.mark.parametrize("name", STEPS)
@pytest.mark.parametrize("arrange", [torch.clone, channels_last])
def test_what_follows_a_convolution_joins_its_engine(name, arrange):
    report = check(lambda x: STEPS[name](conv(x)), arrange(torch.randn(2, 4, 5, 6)), rtol=1e-5, atol=2e-5)
    assert (len(report.engines), left(report)) == (1, [])


@pytest.mark.parametrize(
    ("step", "operator", "reason"),
    [
        (lambda y: y.cumsum(1), "cumsum", "no such operator"),
        (
            lambda y: functional.scaled_dot_product_attention(y, y, y),
            "scaled_dot_product_attention",
            "attention",
        ),
        (lambda y: y * (y > 0), "mul", "bool"),
        (lambda y: y.double().sqrt().nan_to_num().float(), "sqrt", "float64"),
        (lambda y: y + y.max(1, True)[1], "max", "cannot compute"),
        (lambda y: y / y.norm(3, dim=1, keepdim=True), "linalg_vector_norm", "cannot compute"),
        (lambda y: functional.dropout(y) + torch.rand_like(y), "rand_like", "no such operator"),
    ],
)
def test_the_rest_stays_with_pytorch_between_two_engines(step, operator, reason):
    report = check(lambda x: conv(step(conv(x)).clamp(-9, 9)), whole_numbers(2, 4, 5, 6))
    assert len(report.engines) == 2
    assert reason in dict(report.left)[operator]
    assert f"1 {operator}" in repr(report)


def test_work_that_needs_no_engine_does_not_part_one():
    def function(x, t):
        return conv(conv(x) + (t * 2).cumsum(0)[:, None, None]) + torch.arange(6)

    report = check(lambda x, t: conv(function(x, t)), whole_numbers(2, 4, 5, 6), V)
    assert [engine.operators.count("conv2d") for engine in report.engines] == [2, 1]


def test_changes_in_place():
    def function(x, state):
        x.mul_(2)
        y = conv(x)
        view = y[:, :2]
        y.relu_()
        view += 1
        state[1] = conv(y)[0]
        return y, view, x, state[1]

    check(function, whole_numbers(2, 4, 5, 6), torch.zeros(3, 4, 5, 6))
    x, state = whole_numbers(2, 4, 5, 6), torch.zeros(3, 4, 5, 6)
    y, view, same, row = compiled(function)(x, state)
    assert [each.data_ptr() for each in (view, same, row)] == [each.data_ptr() for each in (y, x, state[1])]


def test_a_changed_input_that_is_also_another():
    def function(a, b):
        a.add_(1)
        return conv(b)

    fast, x = compiled(function), whole_numbers(2, 4, 5, 6)
    fast(x.clone(), x.clone())
    expected = conv(x + 1)
    with pytest.warns(UserWarning, match="shares its memory"):
        assert torch.equal(fast(x, x[:]), expected)


def test_inputs_that_lie_oddly():
    x = whole_numbers(2, 4, 5, 13)
    fast = compiled(conv)
    for each in (x[..., 1::2], x[..., :1].expand(2, 4, 5, 6), x.flatten()[1:241].view(2, 4, 5, 6)):
        assert torch.equal(fast(each), conv(each))


def test_the_strides_of_a_batch_of_one():
    """The stride of that axis decides the layout of the convolution, and fake tensors get it wrong."""
    check(
        lambda x, y: conv((x.transpose(1, 2).reshape(y.shape) + y) / 2),
        torch.randn(1, 30, 4),
        torch.randn(1, 4, 5, 6),
    )


def test_weights_are_never_stale():
    model, other, x = small_network(), small_network(), torch.randn(2, 3, 8, 8)
    fast = compiled(model)
    fast(x)
    for change in (
        lambda: model[0].weight.data.mul_(2),
        lambda: model[1].running_mean.data.add_(1),
        lambda: model.load_state_dict(other.state_dict(), assign=True),
    ):
        change()
        torch.testing.assert_close(fast(x), model(x))


def test_sizes_and_numbers_that_change():
    def function(x, scale, times):
        return functional.interpolate(conv(x) * scale, (x.shape[2] * times, 7)), x.shape[3] + 1

    fast = compiled(function, dynamic=True)
    for shape, *numbers in [((2, 4, 5, 6), 0.5, 2), ((3, 4, 9, 7), 0.5, 2), ((2, 4, 5, 6), 1.5, 3)]:
        x = torch.randn(shape)
        torch.testing.assert_close(fast(x, *numbers), function(x, *numbers))
        assert len(convolt.torch.explain(fast, x, *numbers).engines) == 1


def test_a_number_that_never_repeats_stops_being_compiled_in():
    fast, x = compiled(lambda x, step: conv(x) * step, dynamic=True), whole_numbers(2, 4, 5, 6)
    with pytest.warns(UserWarning, match="differs from call to call"):
        results = [fast(x, step) for step in range(2, 12)]
    assert all(torch.equal(y, conv(x) * step) for step, y in enumerate(results, 2))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_autocast(dtype):
    def function(x):
        y = conv(x.float())
        with torch.autocast("cpu", enabled=False):
            z = conv(y.float() * 4097) / 4097
        return y, z, z.to(dtype) + y, x + y, y.to(z)

    with torch.autocast("cpu", dtype):
        x = whole_numbers(2, 4, 5, 6)
        report = check(function, x)
        assert [each.dtype for each in compiled(function)(x)] == [dtype, x.dtype, dtype, x.dtype, x.dtype]
    assert (len(report.engines), left(report)) == (1, [])


def test_gradients():
    model, x = small_network(), torch.randn(2, 3, 8, 8)
    with torch.enable_grad():
        with pytest.warns(UserWarning, match="gradients are wanted"):
            ours = torch.autograd.grad(compiled(model)(x).sum(), model[0].weight)
        torch.testing.assert_close(ours, torch.autograd.grad(model(x).sum(), model[0].weight))
        for mode in (torch.no_grad, torch.inference_mode):
            function = mode()(lambda x: model(x).cumsum(1) * model[0].weight[0, 0, 0, 0])
            assert len(check(lambda x, function=function: function(x), x).engines) == 1
            assert not compiled(function)(x).requires_grad


def test_a_model_in_training_mode_updates_its_statistics():
    model, x = small_network().train(), torch.randn(2, 3, 8, 8)
    twin = copy.deepcopy(model)
    torch.testing.assert_close(compiled(model)(x), twin(x))
    torch.testing.assert_close(model.state_dict(), twin.state_dict())


@pytest.mark.parametrize("prepare", [lambda model: model, convolt.torch.accelerate])
def test_no_convolution_or_pool_is_left(prepare):
    model, x = small_network(), torch.randn(2, 3, 8, 8)
    expected = model(x)
    fast = compiled(prepare(model))
    torch.testing.assert_close(fast(x), expected)
    assert operators_run(fast, x)[1] == set()
    assert left(convolt.torch.explain(fast, x)) == []


def test_graph_breaks():
    def function(x):
        y = conv(x)
        torch._dynamo.graph_break()
        return conv(y.relu_()), y

    x = whole_numbers(2, 4, 5, 6)
    assert all(map(torch.equal, tree_leaves(compiled(function)(x)), function(x)))
    assert len(convolt.torch.explain(compiled(function), x).engines) == 2
    assert "Nothing" in repr(convolt.torch.explain(function, x))


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"options": {"freeze": True}}, "'freeze' is none of frozen, tune, tf32"),
        ({"options": {"frozen": "no"}}, "True or False"),
        ({"mode": "fast"}, "'fast' is none of"),
    ],
)
def test_a_wrong_option(arguments, cause):
    with pytest.raises(Exception, match=cause):
        compiled(nn.Conv2d(4, 4, 3), **arguments)(torch.zeros(1, 4, 3, 3))
