import subprocess

import pytest
from runner_process import RUNNER, Runner


@pytest.fixture
def runner(tmp_path):
    with subprocess.Popen([RUNNER], stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        yield Runner(process, tmp_path / "model.onnx")
