"""The code in the manual."""

import re

from gpu import ROOT


def snippets(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```$", text, re.DOTALL | re.MULTILINE)


def run_python(code, names):
    """A comment `# prints: TEXT` gives what its line must print."""
    printed = []
    exec(code, names | {"print": lambda *values: printed.append(" ".join(map(str, values)))})
    promised = re.findall(r"# prints: (.*)", code)
    assert [line for line in printed if line in promised] == promised, printed
