"""On CPU tensors, which take the same path as CUDA's up to the launch."""

import pytest
import torch
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.nn import functional
from torch_cases import assert_same, channels_last, each_case, lazily_negated, whole_numbers

import convolt

X, W, B = whole_numbers(2, 3, 8, 8), whole_numbers(4, 3, 3, 3), whole_numbers(4)


def block(library, x, w, b):
    y = library.max_pool2d(library.conv2d(x, w, b, padding=1).relu(), 2)
    y = library.conv_transpose2d(y, w, stride=2, output_padding=[1, 0])
    return library.adaptive_max_pool2d(library.avg_pool2d(y, 2, ceil_mode=True), (None, 2))


@each_case
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_agrees_with_pytorch(name, shapes, options, dtype):
    tensors = [whole_numbers(*shape) for shape in shapes]
    expected = getattr(functional, name)(*tensors, **options).to(dtype)
    for _ in ("first", "remembered"):
        assert_same(
            getattr(convolt.torch, name)(*(tensor.to(dtype) for tensor in tensors), **options), expected
        )


@each_case
@pytest.mark.parametrize("arrange", [lambda tensor: tensor, channels_last])
def test_fake_tensors_get_the_real_shape_and_strides(name, shapes, options, arrange):
    tensors = [arrange(whole_numbers(*shape)) for shape in shapes]
    real = getattr(convolt.torch, name)(*tensors, **options)
    with FakeTensorMode() as mode:
        fake = getattr(convolt.torch, name)(*map(mode.from_tensor, tensors), **options)
    assert (fake.shape, fake.stride()) == (real.shape, real.stride())
    assert (
        getattr(convolt.torch, name)(*(tensor.to("meta") for tensor in tensors), **options).shape
        == real.shape
    )


def test_positional_arguments_are_in_pytorchs_order():
    for name, arguments in {
        "conv2d": (X, W[:3, :1], B[:3], 2, 1, 2, 3),
        "conv_transpose2d": (X, W[:3, :1], B[:3], 3, 1, 2, 3, 2),
        "max_pool2d": (X, 3, 2, 1, 2, True),
        "avg_pool2d": (X, 3, 2, 1, True, False, 2),
    }.items():
        assert_same(getattr(convolt.torch, name)(*arguments), getattr(functional, name)(*arguments))


@pytest.mark.parametrize(
    ("x", "w"),
    [(channels_last(X), W), (X, channels_last(W)), (X[:, :, 1:, ::2], W), (X[:1].expand(2, -1, -1, -1), W)],
)
def test_memory_formats_and_views(x, w):
    assert_same(convolt.torch.conv2d(x, w), functional.conv2d(x, w))
    assert_same(convolt.torch.max_pool2d(x, 2), functional.max_pool2d(x, 2))


@pytest.fixture
def model(tmp_path):
    (tmp_path / "net.txt").write_text("Conv2d(3, 4, 3)")
    return lambda x, w, b: convolt.load(tmp_path / "net.txt", {"0.weight": w, "0.bias": b}, device="cpu")(x)


@pytest.mark.parametrize("lazy", [lazily_negated, lambda tensor: torch._efficientzerotensor(tensor.shape)])
@pytest.mark.parametrize("which", range(3))
def test_lazy_tensors_are_read_by_value(model, lazy, which):
    tensors = [lazy(tensor) if i == which else tensor for i, tensor in enumerate((X, W, B))]
    plain = [tensor.clone() for tensor in tensors]
    compiled = torch.compile(convolt.torch.conv2d, backend="eager")
    for function in (convolt.torch.conv2d, convolt.conv, model, compiled):
        assert torch.equal(function(*tensors), functional.conv2d(*plain))
    for pool in (convolt.torch.max_pool2d, lambda x, size: convolt.pool(x, "max", size)):
        assert torch.equal(pool(tensors[0], 2), functional.max_pool2d(plain[0], 2))


@pytest.mark.filterwarnings("ignore")
def test_function_transforms_work_or_are_refused(model):
    def ours(x):
        return convolt.torch.conv2d(x, W, B)

    assert_same(torch.func.functionalize(ours)(X), functional.conv2d(X, W, B))
    assert torch.equal(torch.vmap(ours)(X), functional.conv2d(X, W, B))
    for function in (convolt.conv, model):
        with pytest.raises(convolt.InputError, match=r"torch\.func"):
            torch.func.functionalize(function)(X, W, B)
    for function in (convolt.torch.conv2d, convolt.conv, model):
        with forward_ad.dual_level(), pytest.raises(convolt.InputError, match="forward mode"):
            function(forward_ad.make_dual(X, X), W, B)


def test_autograd_notices_a_write_to_out():
    out = functional.conv2d(X, W)
    loss = (out * torch.ones(1, requires_grad=True)).sum()
    convolt.conv(-X, W, out=out)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        assert_same(convolt.conv(-X, W), out)


def test_opcheck():
    x, window = channels_last(X), ([2, 1], [1, 1], [1, 1])
    torch.library.opcheck(torch.ops.convolt.conv, (x, W, B, *window, 1, False, False, [0, 0], False))
    torch.library.opcheck(torch.ops.convolt.pool, (x, True, [3, 3], *window, True, True, 0, []))


@pytest.mark.parametrize("backend", ["aot_eager", "inductor"])
def test_compiles_to_one_graph_for_all_sizes(backend):
    torch.compiler.reset()
    compiled = torch.compile(
        lambda *t: block(convolt.torch, *t), backend=backend, fullgraph=True, dynamic=True
    )
    with torch._dynamo.config.patch(error_on_recompile=True):
        for x in (whole_numbers(2, 3, 12, 16), whole_numbers(5, 3, 20, 24)):
            assert_same(compiled(channels_last(x), W, B), block(functional, channels_last(x), W, B))


@pytest.mark.filterwarnings("ignore")
def test_tracers_record_the_call_and_not_its_result():
    def function(x):
        return convolt.torch.conv2d(x, W)

    function(X)
    for traced in (torch.jit.trace(function, X), torch.fx.experimental.proxy_tensor.make_fx(function)(X)):
        assert_same(traced(-X), functional.conv2d(-X, W))


def test_autocast_and_inference_mode():
    convolt.torch.conv2d(X, W, B)
    with torch.autocast("cpu"), torch.inference_mode():
        assert_same(convolt.torch.conv2d(X, W, B), functional.conv2d(X, W, B))


def test_tf32_ignores_pytorchs_flag():
    x, w = torch.full((1, 1, 1), 1 + 2**-20), torch.ones(1, 1, 1)
    assert torch.backends.cudnn.allow_tf32
    assert (convolt.torch.conv1d(x, w).item(), convolt.torch.conv1d(x, w, tf32=True).item()) == (
        1 + 2**-20,
        1,
    )


@pytest.mark.parametrize("wrap", [lambda function: function, torch.compile(backend="aot_eager")])
def test_only_asking_for_gradients_fails(wrap):
    y = wrap(lambda x: block(convolt.torch, x, W, B))(X.clone().requires_grad_())
    assert_same(y, block(functional, X, W, B))
    with pytest.raises(convolt.InputError, match="has no gradients"):
        y.sum().backward()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: convolt.torch.conv2d(X.double(), W.double()), "64-bit floats"),
        (lambda: convolt.torch.conv2d(X.half(), W), "weight is f32, and the input is f16"),
        (lambda: convolt.torch.conv2d(X[0, 0], W), "takes 4 axes"),
        (lambda: convolt.torch.conv2d(X.numpy(), W), "must be a tensor"),
        (lambda: convolt.torch.conv2d(X, W, stride=(1, 1, 1)), "one value, or 2"),
        (lambda: convolt.torch.conv2d(X, W, groups=3), "channels|groups"),
        (lambda: convolt.torch.max_pool2d(X, 2, return_indices=True), "return_indices"),
        (lambda: convolt.torch.avg_pool2d(X, 2, divisor_override=0), "zero"),
        (lambda: convolt.conv(X.clone().requires_grad_(), W), "no gradients"),
        (lambda: convolt.conv(X, W, stream=5), "current stream"),
        (lambda: convolt.conv(X, W, out=lazily_negated(functional.conv2d(X, W))), "out= cannot be.*negated"),
        (lambda: convolt.conv(X.to_sparse(), W), "sparse"),
        (lambda: convolt.conv(X.to("meta"), W), "meta"),
        (lambda: convolt.conv(FakeTensorMode().from_tensor(X), W), "__torch_dispatch__"),
        (lambda: convolt.torch.conv2d(torch._to_functional_tensor(X), W), "no memory"),
        (lambda: convolt.torch.conv2d(torch.complex(X, X).conj(), torch.complex(W, W)), "float32, float16"),
        (lambda: convolt.load(X), "not a Tensor"),
    ],
)
def test_bad_input_names_its_cause(call, cause):
    with pytest.raises(convolt.InputError, match=cause):
        call()
