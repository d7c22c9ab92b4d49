import shutil

from gpu import DIGITS
from snippets import run_python, snippets


def test_the_manual(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(DIGITS, tmp_path / "digits"))
    run_python("".join(code for code in snippets("python.md", "python") if "torch" not in code))
