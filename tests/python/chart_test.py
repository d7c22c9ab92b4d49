"""Every time here is made up."""

import json
import subprocess
import sys
import xml.etree.ElementTree as ET

import pytest
from gpu import ROOT

SVG = "{http://www.w3.org/2000/svg}"


def case(name, us, cudnn_us, **more):
    return {
        "class": "dense",
        "name": name,
        "batch": 1,
        "mode": "f16-nhwc",
        "us": us,
        "cudnn_us": cudnn_us,
    } | more


def chart(tmp_path, results):
    (tmp_path / "results.json").write_text(json.dumps(results))
    command = [sys.executable, ROOT / "scripts/chart", tmp_path / "results.json"]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_draws_wins_and_losses_and_counts_what_is_missing(tmp_path):
    cases = [case("<a>&\x01", 1, 8), case("b", 2, 1), case("c", 1, None), case("d", 1, 9, error="wrong")]
    result = chart(tmp_path, {"device": "Made-up GPU", "cudnn": "0", "cases": cases, "pending": 1})
    svg = ET.fromstring(result.stdout)
    texts = [text.text for text in svg.iter(f"{SVG}text")]
    assert texts[:2] == [
        "cuDNN's time over convolt's: 2.00x",
        "Made-up GPU, cuDNN 0; 2 of 5 cases count",
    ]
    places = {text.text: text.get("x") for text in svg.iter(f"{SVG}text")}
    win, loss = svg.iter(f"{SVG}circle")
    assert (win.get("cx"), loss.get("cx")) == (places["8x"], places["0.5x"])
    assert win.get("fill") != loss.get("fill")
    assert win[0].text == "<a>&\ufffd, batch 1: 8.00x"


def test_shows_the_headline_and_a_failure_as_the_results_score_them(tmp_path):
    cases = [case("a", 1, 8, speed_up=8), case("b", None, 9, error="wrong", speed_up=0.125)]
    results = {"device": "Made-up GPU", "cudnn": "0", "headline": 1.5, "cases": cases}
    svg = ET.fromstring(chart(tmp_path, results).stdout)
    assert next(svg.iter(f"{SVG}text")).text == "cuDNN's time over convolt's: 1.50x"
    assert [dot[0].text for dot in svg.iter(f"{SVG}circle")] == ["a, batch 1: 8.00x", "b, batch 1: 0.12x"]


@pytest.mark.parametrize(
    ("results", "cause"),
    [
        ({"device": "Simulated H100", "cudnn": "0", "cases": [case("a", 1, 2)]}, "simulator"),
        ({"device": "Made-up GPU", "cudnn": None, "cases": [case("a", 1, None)]}, "both convolt and cuDNN"),
        ({"layers": []}, "lacks 'device'"),
    ],
)
def test_refuses_what_is_not_a_result(tmp_path, results, cause):
    result = chart(tmp_path, results)
    assert (result.returncode, result.stdout) == (2, "")
    assert cause in result.stderr
