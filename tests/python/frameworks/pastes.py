"""Pasted models against the frameworks themselves, which execute the same text.

A model's first line is a comment such as `# Net(10) on 2,3,32,32`: how to make it, and each input's shape.
"""

import ast
import contextlib
import io
import os
import re
import types
import warnings

import numpy as np
import torch

import convolt

os.environ["KERAS_BACKEND"] = "torch"


def _tensorflow():
    """As much of it as a Keras model uses."""
    import keras

    return types.SimpleNamespace(
        keras=keras, nn=keras.ops, concat=keras.ops.concatenate, reshape=keras.ops.reshape
    )


def execute(text):
    """The text's variables. A statement that fails, such as one that trains, is passed over."""
    text = re.sub(r"^[!%].*", "", text, flags=re.MULTILINE)
    text = text.replace("from tensorflow.keras", "from keras").replace(
        "from tensorflow import keras", "import keras"
    )
    variables = {"__name__": "__main__", "tf": _tensorflow() if "keras" in text else None}
    with warnings.catch_warnings(), contextlib.redirect_stdout(io.StringIO()):
        warnings.simplefilter("ignore")
        for statement in ast.parse(text).body:
            with contextlib.suppress(Exception):
                exec(compile(ast.Module([statement], []), "<paste>", "exec"), variables)
    return variables


def read(path):
    """The framework's model, and the shapes of its inputs if the text does not tell them."""
    text = path.read_text()
    make, _, shapes = text.splitlines()[0].removeprefix("# ").partition(" on ")
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        model = eval(make, execute(text))
    return model, [tuple(map(int, shape.split(","))) for shape in shapes.split()]


def _flat(result):
    if isinstance(result, (dict, list, tuple)):
        return [
            leaf for item in (result.values() if isinstance(result, dict) else result) for leaf in _flat(item)
        ]
    return [] if result is None else [result]


def torch_case(model, shapes):
    """Inputs, outputs and each layer's shapes, once every weight has a value that would show a mistake."""
    is_text = any(isinstance(module, torch.nn.Embedding) for module in model.modules())
    inputs = [
        torch.randint(10, shape) if is_text and len(shape) <= 2 else torch.randn(shape) for shape in shapes
    ]
    layers = {}
    with torch.no_grad():
        model.eval()(*[x.clone() for x in inputs])
        for name, weight in model.state_dict().items():
            if weight.is_floating_point():
                weight += 0.1 * (
                    torch.rand_like(weight) if name.endswith("var") else torch.randn_like(weight)
                )
        hooks = [
            module.register_forward_hook(
                lambda _, __, y, name=name: layers.setdefault(name, []).append(tuple(_flat(y)[0].shape))
            )
            for name, module in model.named_modules()
            if type(module).__module__.startswith("torch.nn") and list(module.parameters(recurse=False))
        ]
        outputs = _flat(model(*[x.clone() for x in inputs]))
    for hook in hooks:
        hook.remove()
    return inputs, outputs, layers


def check_torch(path, device="cpu"):
    model, shapes = read(path)
    inputs, outputs, layers = torch_case(model, shapes)
    for plan in (convolt.plan(path, shapes), convolt.plan(model, shapes)):
        assert list(plan.outputs.values()) == [tuple(y.shape) for y in outputs]
        assert plan.params == sum(parameter.numel() for parameter in model.parameters())
        # A transformer's layers are one row of a paste's plan.
        for name in {layer.name for layer in plan.layers} & layers.keys():
            assert {layer.output for layer in plan.layers if layer.name == name} == set(layers[name]), name
    results = convolt.load(path, model.state_dict(), device=device)(*[x.float().numpy() for x in inputs])
    for result, expected in zip(_flat(results), outputs, strict=True):
        np.testing.assert_allclose(result, expected.numpy(), rtol=0, atol=1e-4 * float(expected.abs().max()))


def check_keras(path):
    import keras

    model, shapes = read(path)
    plan = convolt.plan(path, shapes or None)
    inputs = [np.zeros(shape, "float32") for shape in shapes or [(1, *x.shape[1:]) for x in model.inputs]]
    outputs = _flat(model(inputs if len(inputs) > 1 else inputs[0]))
    assert list(plan.outputs.values()) == [tuple(y.shape) for y in outputs]
    assert plan.params == sum(
        int(np.prod(weight.shape)) for weight in model.weights if "seed" not in weight.path
    )
    rows = [(row.type, row.output[1:], row.params) for row in plan.layers]
    for layer in model.layers:
        if (
            layer.weights
            and type(layer).__module__.startswith("keras")
            and not isinstance(layer, keras.Model)
        ):
            with contextlib.suppress(AttributeError):
                row = (type(layer).__name__, tuple(_flat(layer.output)[0].shape[1:]), layer.count_params())
                assert row in rows or isinstance(getattr(layer, "layer", None), keras.Model)
