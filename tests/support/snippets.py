"""The code in the manual."""

import re

from gpu import ROOT


def snippets(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def run_python(code):
    """A comment `# prints: TEXT` gives what its line must print."""
    printed = []
    exec(code, {"__name__": "manual", "print": lambda *values: printed.append(" ".join(map(str, values)))})
    promised = re.findall(r"# prints: (.*)", code)
    assert promised
    assert [line for line in printed if line in promised] == promised, printed
