"""Reads the nouns and places in a user's captions, and reuses the words around them."""

import dataclasses
import itertools
import re
import string
from collections.abc import Mapping

from medic_jax.photos import sentences
from medic_jax.photos.sentences import Clause, Thing
from medic_jax.text.parts_of_speech import tag
from medic_jax.text.taxonomy import NO_CHANGE, PHOTO_TYPES, meaning_of

_MOST_PLACES = 3
_COLOR = r"(?:red|orange|yellow|green|blue|purple|pink|brown|black|white|gr[ae]y)\b"
_COUNT = r"(?:about|two|three|four|five|six|seven|eight|nine|ten|several|some|many|\d+)\b"
_PLACE = re.compile(
    r"\b(at|in|on|from|to) the ((?:top|bottom)(?: left| right)?|left|right|middle)\b(?! of\b)"
)
_SUBJECT = rf"(?=(?i:(?:an?|the|there|something)\b|{_COUNT}))"
_CLAUSE_END = re.compile(rf"(?<!\b[A-Z][a-z])[.;](?:\s+|$)|,\s+(?:and\s+)?{_SUBJECT}")  # Not "Mr."
_AND = re.compile(rf" and {_SUBJECT}")
_LEAD_IN = re.compile(r"^(there (?:is|was) (?:now |no longer )?(?=an? )|)", re.IGNORECASE)
_ARTICLE = re.compile(rf"(?:(an?|the|something)\b ?)?(?:{_COLOR} (?=\w))?", re.IGNORECASE)
_BUILT_IN = re.compile(
    "X ha(s|ve) (appeared at|disappeared from the place|moved from the origin to the place)|X at "
    "ha(s|ve) (been replaced by X|changed (texture|color( from old_color)?( to color)?))"
)
_BARE = str.maketrans("", "", "${}")
_NO_NOUN = {"has", "have", "is", "are", "was", "were", "at", "in", "on", "missing", "gone"}
_NO_NOUN |= {"someone", "somebody", "nobody", "nothing", "everything"}


@dataclasses.dataclass(frozen=True)
class Statement:
    """One clause of a caption.

    Attributes:
        type: The built-in type that its verb names, or "".
        nouns: Its subject, and for a replacement what took its place. One may be empty.
        places: Each ninth of the picture that it names, with the preposition, in order.
        template: The clause, with a `string.Template` field for each noun, colour and place.
    """

    type: str = ""
    nouns: tuple[str, ...] = ()
    places: tuple[tuple[str, str], ...] = ()
    template: str = ""
    is_plural: bool = False


def parse(caption: str) -> list[Statement]:
    """Returns the clauses that speak of a change, and not of the whole picture's condition."""
    clauses = (" ".join(x.split()) for x in _CLAUSE_END.split(caption))
    idle = ("", "nothing else has changed", *sentences.CONDITIONS.values())
    return [
        _statement(x) for clause in clauses if clause.lower() not in idle for x in _parts(clause)
    ]


def _parts(clause: str) -> list[str]:
    """A plain "and" parts two clauses only if each has a verb of change."""
    parts = _AND.split(clause)
    return parts if all(map(_type, parts)) else [clause]


def _type(clause: str) -> str:
    """A later word wins, as in "a new cup has been replaced"."""
    meanings = (meaning_of(word).type for word in re.findall(r"\w+", clause.lower()))
    return next((x for x in reversed([*meanings]) if x in PHOTO_TYPES and x != NO_CHANGE), "")


def _statement(clause: str) -> Statement:
    kind, places = _type(clause), tuple(_PLACE.findall(clause))
    is_plural = bool(re.match(rf"there (is one smaller|are)|{_COUNT}", clause, re.IGNORECASE))
    template, nouns = clause.replace("$", "$$"), list[str]()
    if not is_plural:
        lead, subject = _LEAD_IN.split(template, maxsplit=1)[1:]
        subject, nouns = _with_noun(subject, "old" if kind == "replace" else "it")
        template = lead + subject
    if (
        kind == "replace"
        and len(halves := re.split(r"(?<= by )|(?<= with )", template, maxsplit=1)) == 2
    ):
        rest, second = _with_noun(halves[1], "it")
        template, nouns = halves[0] + rest, nouns + second

    def field(place: re.Match[str]) -> str:
        name = "origin" if place[1] == "from" and len(places) > 1 else "place"
        return f"{place[1]} the ${{{name}}}" if place[1] in ("from", "to") else "${at}"

    template = _PLACE.sub(field, template)
    template = re.sub(rf"(?<=from ){_COLOR}", "${old_color}", template)
    template = re.sub(rf"\b{_COLOR}(?= \$|$)", "${color}", template)
    return Statement(kind, tuple(nouns), places, template, is_plural)


def _with_noun(text: str, name: str) -> tuple[str, list[str]]:
    """Replaces the noun phrase that begins `text` with a field, and returns its noun too."""
    start = _ARTICLE.match(text)
    assert start
    article, words = (start[1] or "").lower(), text[start.end() :].split(" ")
    if article == "something":
        return f"${{a_{name}}} {re.sub(f'^{_COLOR} ?', '', ' '.join(words))}".strip(), [""]

    def belongs(tagged: tuple[int, tuple[str, str]]) -> bool:
        index, (word, part) = tagged
        is_verb = index and part == "NNS" and article != "the"  # As in "a spur sticks out".
        is_verb = is_verb or (not (article or index) and _type(word))  # As in "move the cup".
        is_noun = part.startswith(("NN", "JJ")) or bool(article and not index)
        return word.replace("-", "").isalnum() and word not in _NO_NOUN and is_noun and not is_verb

    lower = [word.lower() for word in words]
    count = len(list(itertools.takewhile(belongs, enumerate(zip(lower, tag(lower), strict=True)))))
    if not count or (count == len(words) > 1 and not article):  # It is not English.
        return text, []
    prefix = {"": "", "the": "the_"}.get(article, "a_")
    return " ".join([f"${{{prefix}{name}}}", *words[count:]]), [" ".join(words[:count])]


def is_built_in(template: str) -> bool:
    """Whether `photos` words a change so itself, in which case it also says the colours."""
    return bool(
        _BUILT_IN.fullmatch(re.sub(r"\$\{(a|the)_(it|old)\}", "X", template).translate(_BARE))
    )


@dataclasses.dataclass(frozen=True)
class Worded(Clause):
    """A clause in the user's words. If they need a fact that is unknown, it has the usual ones."""

    template: str = ""
    phrases: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def __str__(self) -> str:
        places = list(dict.fromkeys(map(sentences.place, self.boxes)))
        phrases = [self.phrases.get(x) or sentences.at(x) for x in places]
        several = f"in {sentences.count(len(self.boxes))} places"
        is_listed = len(self.boxes) == len(places) <= _MOST_PLACES
        facts = {
            "at": " and ".join(phrases) if is_listed else several,
            "place": " and the ".join(places),
            "origin": self.origin and sentences.place(self.origin),
            "color": self.new.color,
            "old_color": self.old.color,
        }
        for name, noun in ("it", self.noun), ("old", self.old.noun):
            facts |= {f"{x}{name}": Thing(noun).phrase(known=x == "the_") for x in ("a_", "the_")}
            facts[name] = noun or "something"
        template = string.Template(self.template)
        if all(facts.get(name) for name in template.get_identifiers()):
            return template.safe_substitute(facts)
        return super().__str__()
