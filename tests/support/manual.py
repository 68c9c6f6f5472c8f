"""The commands and snippets of the manual's pages."""

import re
import shlex

from tests.support.paths import ROOT

_PATTERNS = ("README.md", "CHANGELOG.md", "docs/*.md", "data_prep/*.md", "benchmarks/**/README.md")
PAGES = [page for pattern in _PATTERNS for page in sorted(ROOT.glob(pattern))]


def anchor_of(heading):
    return re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")


def read(page):
    """A page's text, or for `page#anchor` the text from that heading to the next."""
    path, _, anchor = str(page).partition("#")
    text = (ROOT / path).read_text()
    if not anchor:
        return text
    sections = re.split(r"^##+ ", text, flags=re.MULTILINE)
    (section,) = (each for each in sections if anchor_of(each.partition("\n")[0]) == anchor)
    return section


def commands(page, start="medic "):
    """The arguments of each line of code that begins with `start`, without the program's name."""
    text = read(page).replace("\\\n", " ")
    text = text.replace("python -m medic_jax.main", "medic").replace(".venv/bin/medic", "medic")
    lines = re.findall(rf"^(?:    |\$ )?({re.escape(start)}(?!=).*)", text, re.MULTILINE)
    return [shlex.split(line, comments=True)[1:] for line in lines]


def snippets(page):
    return re.findall(r"```python\n(.*?)```", read(page), re.DOTALL)
