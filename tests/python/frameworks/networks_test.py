"""How bench/networks.py orders and scores its work. Every time here is made up."""

import runpy

import pytest
from gpu import ROOT


@pytest.fixture(scope="module")
def networks():
    return runpy.run_path(str(ROOT / "bench/networks.py"))


def test_scores_against_the_better_of_eager_and_compiled(networks):
    rows = [
        {"name": "eager wins", "batch": 1, "us": 1, "torch_us": 10, "compiled_us": 90, "backend_us": 4},
        {"name": "compiled wins", "batch": 1, "us": 1, "torch_us": 90, "compiled_us": 8},
        {"name": "fails", "batch": 1, "error": "wrong", "torch_us": 5, "compiled_us": 5},
        {"name": "not compiled yet", "batch": 1, "us": 1, "torch_us": 1000},
    ]
    assert networks["table"](rows).splitlines()[0].endswith("torch.compile: 2.00 in 3 of 4 cases")
    assert networks["table"](rows).splitlines()[2].endswith("of the two: 2.50 in 1 of 4 cases")


def test_compiles_last_and_retries_only_what_failed(networks):
    rows = [{"name": "a", "error": "wrong", "torch_us": 1}, {"name": "b"}]

    def missing():
        return [
            (row["name"], column)
            for row, column in networks["missing_times"](rows, ["us", "torch_us", "compiled_us"])
        ]

    assert missing() == [("b", "us"), ("b", "torch_us"), ("a", "compiled_us"), ("b", "compiled_us")]
    networks["forget_failures"](rows[0])
    assert missing()[:2] == [("a", "us"), ("b", "us")]
