"""Removes from a caption what is not its words: a model's markers, and non-ASCII punctuation."""

import re
import unicodedata

# `<unk>` is not among them, since it stands for a word.
_MARKER = re.compile(
    r"<(?:/?s|/?start|/?end|[bes]os|pad|null|(?:start|end)_of_(?:turn|text))>|<\|\w+\|>"
    r"|\[(?:cls|pad|start|end|[bes]os)\]|\b(?:startseq|endseq)\b",
    re.IGNORECASE,
)
_SEPARATOR = re.compile(r"<sep>|\[sep\]", re.IGNORECASE)
# These may be inside a word, and the tokenizers know them: the apostrophe and two hyphens.
_NOT_A_WORD = re.compile("[^\\w\x00-\x7f\u2019\u2010\u2011]")


def drop_markers(text: str) -> str:
    """Removes start, end and padding markers. A separator becomes a full stop."""
    if not ("<" in text or "[" in text or "seq" in text.casefold()):  # The patterns are slow.
        return text
    return _SEPARATOR.sub(" . ", _MARKER.sub(" ", text))


def ascii_stops(text: str) -> str:
    """Replaces each script's full stops, question marks and commas by ASCII ones."""
    return _NOT_A_WORD.sub(lambda found: _stop(found[0]) or found[0], text)


def ascii_punctuation(text: str) -> str:
    """Replaces all other punctuation too: by its ASCII form if it has one, or else by a space."""
    if text.isascii():
        return text

    def replace(character: str) -> str:
        if not unicodedata.category(character).startswith("P"):
            return character
        plain = unicodedata.normalize("NFKC", character)
        return f" {plain} " if plain.isascii() else " "

    return _NOT_A_WORD.sub(lambda found: _stop(found[0]) or replace(found[0]), text)


def _stop(character: str) -> str:
    name = unicodedata.name(character, "") if unicodedata.category(character) == "Po" else ""
    if re.search("FULL STOP|DANDA|QUESTION MARK", name):
        return " . "
    return " , " if re.search("COMMA|SEMICOLON", name) else ""
