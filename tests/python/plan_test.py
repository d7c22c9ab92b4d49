import xml.etree.ElementTree as ET

import numpy as np
import pytest
from gpu import DIGITS, ROOT

import convolt

NET = DIGITS / "net.txt"


@pytest.mark.parametrize("model", [NET, str(NET), NET.read_text()], ids=["path", "str", "text"])
@pytest.mark.parametrize("shape", [(64, 1, 28, 28), "64x1x28x28", np.array([64, 1, 28, 28]).tolist()])
def test_finds_the_linear_size(model, shape):
    plan = convolt.plan(model, shape)
    assert [layer.in_features for layer in plan.layers if layer.type == "Linear"] == [9216, 128]
    assert (plan.output, plan.params) == ((64, 10), 1_199_882)
    assert plan.arena_bytes > 0
    assert {"0", "2", "6"} <= {launch.layer for launch in plan.launches if launch.blocks > 0}


def test_letters_give_formulas_and_no_arena():
    plan = convolt.plan(NET, ("N", 1, "H", "W"))
    assert eval(plan.layers[6].in_features, {"H": 28, "W": 30}) == 64 * 12 * 13
    assert (plan.output, plan.arena_bytes) == (("N", 10), None)


def test_onnx_gives_its_own_shape():
    folder = ROOT / "tests/data/onnx/edge/conv-pads-order"
    assert convolt.plan(folder / "model.onnx").output == np.load(folder / "output_0.npy").shape


def test_a_notebook_gets_the_table_and_the_picture_with_names_as_text():
    plan = convolt.plan("Sequential(OrderedDict([('<b>&', ReLU())]))", (1, 2))
    page = ET.fromstring(f"<div>{plan._repr_html_()}</div>")
    assert page.find("pre").text.rstrip() == repr(plan)
    assert "<b>&" in repr(plan)
    assert page.find("div/{http://www.w3.org/2000/svg}svg") is not None


@pytest.mark.parametrize(
    ("model", "shape", "options", "cause"),
    [
        ("Flatten() Linear(5, 2)", (1, 2, 3), {}, r"write Linear\(6, 2\)"),
        ("missing.onnx", None, {}, "missing.onnx"),
        (b"caf\xe9.onnx".decode(errors="surrogateescape"), None, {}, "caf.*onnx"),
        (3, (1,), {}, "not a int"),
        (NET, np.zeros((1, 1, 28, 28)), {}, "a shape such as"),
        (NET, {"x": (1, 1, 28, 28)}, {}, "the inputs are"),
        (NET, (1, 1, 28.5, 28), {}, "28.5"),
        (NET, (1, 1, 28, 28), {"dtype": "f64"}, "f64.*bf16"),
        (NET, (1, 1, 28, 28), {"arch": "sm_1"}, "sm_90"),
    ],
)
def test_bad_input_names_its_cause(model, shape, options, cause):
    with pytest.raises(convolt.InputError, match=cause):
        convolt.plan(model, shape, **options)
