"""The types of change that a Spot-the-Diff caption describes."""

import re

_RULES = {
    "no_change": r"\bno (change|difference)|\bnothing\b|\bidentical\b",
    "drop": r"\b(gone|missing|no longer|disappeared|removed|not|less|fewer)\b",
    "move": r"\b(moved|position|location)\b",
    "add": r"\b(now|appeared|added|new|more|there (is|are))\b",
}


def label(caption: str) -> tuple[str, ...]:
    """Every type that `caption` states, the first stated first."""
    found = (
        next((name for name, rule in _RULES.items() if re.search(rule, sentence)), None)
        for sentence in caption.lower().split(".")
    )
    return tuple(dict.fromkeys(filter(None, found)))
