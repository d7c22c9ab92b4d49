import pytest
from snippets import run_python, snippets


def test_the_manual():
    with pytest.warns(UserWarning, match=r"write Linear\(9216, 10\)"):
        run_python("".join(code for code in snippets("python.md", "python") if "torch" in code))


def test_the_page_on_the_backend():
    run_python("".join(snippets("compile.md", "python")))
