"""The tokenisation that pycocoevalcap gets from Stanford's PTBTokenizer, without Java.

Published scores depend on its quirks: "cannot" is two words, "isn't" is "is n't", and a bracket
survives as "-lrb-". The rules here cover prose. Web and e-mail addresses, telephone numbers, tags
with attributes and rare abbreviations may be split differently than by the Java program.
"""

import functools
import re
import unicodedata

# To `re`, the vowel signs of Indic scripts are not letters, while superscripts and fractions are.
_MARKS = "".join(c for c in map(chr, range(0x300, 0x1000)) if unicodedata.category(c)[0] == "M")
_LETTER = rf"(?:[^\W\d_²³¹¼-¾⁰-₉⅐-⅞]|[{_MARKS}])"
_ALNUM = rf"(?:{_LETTER}|\d)"
_APOSTROPHE = "['\u2019]"
_CLITIC = rf"{_APOSTROPHE}(?i:[msd]|re|ve|ll)"
_NOT = rf"[nN]{_APOSTROPHE}[tT]"
_WORD = rf"{_LETTER}{_ALNUM}*+(?:[.!?]{_LETTER}{_ALNUM}*+)*+"
_PART = rf"(?:[dDoOlL]{_APOSTROPHE}{_ALNUM})?{_ALNUM}++"
_COMPOUND = rf"{_PART}(?:[-_\u2010\u2011]{_PART})*+"
_SLASH_PART = "[A-Za-z0-9]++(?:-[A-Za-z]++){0,2}"
_ABBREVIATIONS = (
    "mr|mrs|ms|dr|prof|st|mt|ft|ave|blvd|rd|sq|jr|sr|inc|co|corp|ltd|dept|bldg|etc|vs|cf|al|est"
    "|jan|feb|mar|apr|jun|jul|aug|sep|sept|oct|nov|dec|mon|tue|tues|wed|thu|thurs|fri"
    "|lt|col|gen|sgt|capt|gov|sen|rep|rev|pres|univ|assn|bros|ext|tel|ph|rt"
)
_SENTENCE_OPENERS = (
    "A|About|After|An|As|At|But|He|Her|Here|However|If|In|It|Many|More|Now|Once|One|Other|Our|She"
    "|Since|So|Some|Such|That|The|Their|Then|There|These|They|This|We|What|When|While|Yet|You"
)

# As in any lexer, the longest match wins, and the earlier rule on a tie. Where a rule has a group,
# the group is the token and the rest is context, which counts towards the length.
_RULES = tuple(
    re.compile(rule)
    for rule in (
        # Contractions, which are split, and words that keep their apostrophe.
        "(?i)(can(?=not)|gon(?=na)|wan(?=na)|got(?=ta)|lem(?=me)|gim(?=me))(?:not|na|ta|me)",
        "(?i)('t)(?:is|was)",
        f"({_WORD}){_CLITIC}",
        f"([A-Za-z]*[A-MO-Za-mo-z]){_NOT}",
        f"({_CLITIC}|{_NOT})[^A-Za-z]",
        f"(?i){_APOSTROPHE}(?:n{_APOSTROPHE}|em|till?|cause|[2-9]0s)",
        rf"(?i)({_APOSTROPHE}(?:n|\d\d)) ",
        f"(?i)(?:ol|[ldj]){_APOSTROPHE}|c'mon",
        f"([yY]{_APOSTROPHE}){_LETTER}",
        f"[A-HJ-XZn]{_APOSTROPHE}{_LETTER}{{2,}}",
        f"{_LETTER}+[aeiouyAEIOUY]{_APOSTROPHE}[aeiouA-Z]{_LETTER}*",
        # Words that keep a full stop.
        rf"([A-Za-z])\. (?=(?:{_SENTENCE_OPENERS}) )",
        rf"(?i:{_ABBREVIATIONS})\.|[A-Za-z](?:\.[A-Za-z])*+\.",
        r"(?i)((?:nos?|figs?|art|pp)\.) ?\d",
        rf"({_WORD}\.)[,;:]",
        rf"({_COMPOUND}\.)[,;:]",
        # Words, compounds and numbers.
        _WORD,
        _COMPOUND,
        "[A-Za-z0-9][A-Za-z0-9.,]{0,40}+(?:-[A-Za-z0-9]++)++",
        f"{_SLASH_PART}(?:/{_SLASH_PART}){{1,2}}",
        "[A-Z]++(?:[+&][A-Z]++)++",
        r"(?i)([a-z0-9]++\.(?:png|jpe?g|gif|bmp))[ .,!?]",
        r"[-+]?(?:\d*+(?:[.:,]\d++)++|\d++)",
        r"(?:\d{1,4}[- ])?\d{1,4}/\d{1,4}",
        # Symbols.
        rf"[A-Z]*+\$|[cC](?:\+\+|#)|#{_LETTER}++|@[A-Za-z_][A-Za-z0-9_]*+",
        "</?[A-Za-z][A-Za-z0-9_:.-]*+>|(?i:-[lr][rsc]b-)",
        r"([<>]?[:;=][-o*']?[()DPdpO\\{@|\[\]])[^A-Za-z0-9]",
        r"\.{3,}|-+|[?!]+|\*+|_+|#+|@+|<<|>>|''|.",
    )
)
_TWO_TOKENS = frozenset(("cannot", "gonna", "wanna", "gotta", "lemme", "gimme"))
_PLAIN_WORDS = re.compile(f"(?:(?!(?i:{'|'.join(_TWO_TOKENS)}) )[A-Za-z]++ )++")

_ENDING = 24  # In characters.

_ENTITIES = {"&amp;": "&", "&lt;": "<", "&gt;": ">", "&quot;": '"', "&nbsp;": " "}
_ENTITY = re.compile("|".join(_ENTITIES))
# Emoji and other characters beyond 16 bits, controls and zero-width marks only separate words.
_UNREADABLE = re.compile("[\x00-\x1f\x7f\u200b-\u200f\ufe00-\ufe0f\ufeff\U00010000-\U0010ffff]")
_SPELLINGS = str.maketrans({"(": "-lrb-", ")": "-rrb-", " ": "\xa0", "\u2019": "'"})
_SYMBOLS = {
    **{"[": "-lsb-", "]": "-rsb-", "{": "-lcb-", "}": "-rcb-"},
    **{"€": "$", "£": "#", "¢": "cents", "¼": "1/4", "½": "1/2", "¾": "3/4"},
}
_PUNCTUATION = re.compile(r"""[?!,:;'`"«»…\u2010-\u2015\u2018\u201c\u201d]|''|\.+|-{1,4}""")


def tokenize(text: str) -> str:
    """Returns the lower-case tokens of `text`, without punctuation, joined by spaces."""
    # Most captions are plain words and a common ending, and no rule looks behind a token.
    head, _, ending = text.rpartition(" ")
    words = head.lower().split()
    if head.isascii() and "".join(words).isalpha() and _TWO_TOKENS.isdisjoint(words):
        return " ".join([*words, last] if (last := _lex_ending(ending)) else words)
    return _lex(text)


def _lex(text: str) -> str:
    text = _ENTITY.sub(lambda entity: _ENTITIES[entity[0]], text).replace("\xad", "")
    # The final space gives the last token the same context as the others.
    text = " ".join(_UNREADABLE.sub(" ", text).split()) + " "
    tokens: list[str] = []
    position = 0
    while position < len(text):
        if text[position] == " ":
            position += 1
        elif plain := _PLAIN_WORDS.match(text, position):
            tokens += plain[0].split()
            position = plain.end()
        else:
            is_near_end = len(text) - position <= _ENDING
            token = _first_token(text[position:]) if is_near_end else _next_token(text, position)
            position += len(token)
            token = _SYMBOLS.get(token) or token.translate(_SPELLINGS)
            if not _PUNCTUATION.fullmatch(token):
                tokens.append(token)
    return " ".join(tokens).lower()


_lex_ending = functools.lru_cache(2**16)(_lex)


@functools.lru_cache(2**16)
def _first_token(ending: str) -> str:
    """Captions share their last word and full stop, and no rule looks behind a token."""
    return _next_token(ending, 0)


def _next_token(text: str, position: int) -> str:
    matches = filter(None, (rule.match(text, position) for rule in _RULES))
    longest = max(matches, key=re.Match.end)
    return longest[longest.lastindex or 0]
