"""The types of edit that an Image Editing Request caption asks for."""

import re

_RULES = {
    "background": r"background",
    "add": r"\b(add|insert|put)",
    "drop": r"\b(remove|delete|erase)",
    "replace": r"\b(replace|swap)",
    "illumination": r"bright|dark|light|contrast",
    "style": r"colou?r|filter|saturat|sharp",
    "resize": r"crop|zoom|rotate",
}


def label(caption: str) -> tuple[str, ...]:
    """Every type that `caption` states, the first stated first."""
    return tuple(name for name, rule in _RULES.items() if re.search(rule, caption.lower()))
