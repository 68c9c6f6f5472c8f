"""The commands and snippets of the manual's pages."""

import re
import shlex

from tests.support.paths import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), *sorted(ROOT.glob("data_prep/*.md"))]


def commands(page, start="medic "):
    """The arguments of each line of code that begins with `start`, without the program's name."""
    text = (ROOT / page).read_text().replace("\\\n", " ")
    text = text.replace("python -m medic_jax.main", "medic").replace(".venv/bin/medic", "medic")
    lines = re.findall(rf"^(?:    |\$ )?({re.escape(start)}(?!=).*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in lines]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)
