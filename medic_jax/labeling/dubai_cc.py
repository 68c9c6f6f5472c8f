"""Whether a Dubai-CC caption describes a change: LEVIR-CC's rules, with more ways to deny one."""

import re

from medic_jax.labeling import levir_cc

_PADDING = re.compile(r"\s+(?:to mention|in (?:this|the) area)\b", re.IGNORECASE)
_SUBJECT = re.compile(r"\b(?:all|(?:this|the) area)\b", re.IGNORECASE)


def label(caption: str) -> tuple[str, ...]:
    return levir_cc.label(_SUBJECT.sub("everything", _PADDING.sub("", caption)))
