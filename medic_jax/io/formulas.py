"""The apostrophe that keeps a CSV cell from running as a spreadsheet formula, and its removal."""

import re

# Apostrophes before a formula get one more, so that the escape can be undone. Spaces before one
# do not make it safe, since a spreadsheet may trim them.
_FORMULA = re.compile(r"['\s]*[=+\-@\t\r]")


def escape_formula(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unescape_formula(text: str) -> str:
    """Undoes `escape_formula`. Any other leading apostrophe, as in `'tis`, stays."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
