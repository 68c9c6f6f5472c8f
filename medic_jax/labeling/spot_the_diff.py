"""The types of change that a Spot-the-Diff caption describes.

Each statement gets one type. Most name the event: "is gone", "has appeared", "moved". The others
say what a picture holds, and their type depends on which picture that is: "no car" is a drop, but
"no car in the first picture" is an add. With no picture named, they describe the after picture.
The patterns are loose about spelling, as the captions are.
"""

import re
from collections.abc import Iterator

from medic_jax.labeling.no_change import states_no_change
from medic_jax.labeling.sentences import merge_types, split_sentences
from medic_jax.text.taxonomy import NO_CHANGE

# Every way to name a picture is rewritten as one of these. Captions are in lower case by then.
_BEFORE, _AFTER = "BEFORE", "AFTER"
_VIEW = re.compile(f"{_BEFORE}|{_AFTER}")
_PICTURE = r"(?:pic\w*|photo\w*|im[ag]+e\w*|frame|shot|scene|screenshot|panel|version)"


def _view_names(side: str, ordinals: str, numbers: str, adverbs: str) -> re.Pattern[str]:
    return re.compile(
        rf"\b(?:the )?(?:(?:{ordinals}|{side}(?: hand)?(?: side)?) {_PICTURE}"
        rf"|(?<!of the )(?<!of ){_PICTURE} (?:(?:on|to|at|in) (?:the )?)?{side}(?! (?:corner|of))"
        rf"|(?<!the ){_PICTURE} (?:{numbers})(?! (?:person|man|car|of|people|cars))"
        rf"|(?<=\bin )(?:the )?(?:{ordinals})(?: one)?(?=$| (?:there|and|but|it|they|the|is)\b)"
        rf"|{side}(?: one| side)?(?= (?:has|does|doesn|doesnt|shows)\b)(?<!the {side})"
        rf"|{adverbs})\b"
    )


_VIEW_NAMES = {
    _BEFORE: _view_names(
        "left",
        r"before|first|1st|original|previous|earlier|prior",
        r"1|one|a(?=$)",
        r"before(?! (?:the|a) (?:cross|stop|inter|stair|park))|previously|earlier|originally",
    ),
    _AFTER: _view_names(
        "right",
        r"after|second|2nd|later|latter|next|new",
        r"2|two|b",
        r"after(?:wards?)?",
    ),
}
_OTHER_VIEW = re.compile(
    rf"\bthe other (?:{_PICTURE}|one$)|(?<=\bon )the (?:first|second)$"
    r"|(?:(?<=\bin )|(?<=than )|(?<=versus )|(?<=not on ))the (?:left|right|other)"
    r"(?: one)?(?=$| (?:there|it|which|where|they)\b)"
)

_NO_CHANGE = re.compile(
    r"\bno (?:\w+ ){0,2}(?:change[sd]?|d[ie]f+er\w*)\b|\bnothing\b(?! (?:on|near|by|at|there)\b)"
    r"|\bidentical\b|^(?:none|same|unchanged)$"
    r"|\b(?:not|t|dont|cant|cannot) (?:\w+ ){0,3}(?:any\w* (?:\w+ )?|a )(?:dif+er|change)\w*"
    rf"|\b(?:{_PICTURE}|scenes|frames|everything|they|both|all|it)"
    r" (?:\w+ ){0,4}(?:same|unchanged)(?: \w+)?$"
    rf"|\bsame (?:in both )?{_PICTURE}"
)
_EXCEPTION = re.compile(r"\b(?:except|expect|but|other than|besides|apart from)\b")

_THING = (
    r"(?:p[eo]+p\w*|pers\w+|m[ae]n|wom[ae]n|guys?|girls?|boys?|lad(?:y|ies)|child\w*|kids?|humans?"
    r"|some ?(?:one|body|thing)|pedest\w+|individuals?|walkers?|workers?|couple|group|crowd"
    r"|figures?|cars?|vehic\w+|trucks?|\w*vans?|suvs?|sedans?|bus|pick ?up|jeep|motor\w+|\w*bikes?"
    r"|\w*cycl\w+|traffic|carts?|dolly|trailer|umbrellas?|box(?:es)?|objects?|items?|dog|bird"
    r"|tables?|chairs?|cones?)"
)
_PLACE = (
    r"(?:posi\w+|post?ions?|loca\w+|places?|spots?|spaces?|poses?|posture|stance|directions?"
    r"|areas?)"
)
_SIGHT = rf"(?:the )?(?:view|sight|{_PICTURE}|screen)\b"
_HAS = r"(?:has|have|had|is|are|was|were)"

# In order of precedence: "moved out of view" is not a move, nor "in a new spot" an add.
_EVENTS = tuple(
    (name, re.compile(rf"\b(?:{pattern})\b"))
    for name, pattern in (
        ("drop", rf"(?:moved|walked|driven?|drove|pulled) (?:out of|from|off(?: of)?) {_SIGHT}"),
        ("add", rf"(?:moved|walked|driven?|drove|pulled|come|came) in ?to {_SIGHT}"),
        ("move", r"gone (?:further|farther|closer|up|down|to|towards?|forward)"),
        ("drop", r"gone?(?! to)|(?:no|not|on) lo\w+er|any ?(?:more|longer)|dis+ap+[ea]+r\w*"),
        ("drop", r"vanish\w*|removed|exited|departed"),
        ("drop", r"(?:drove|driven|went|taken) (?:away|off)|moved off"),
        ("move", r"move[ds]?|movement|shift\w*|relocated|repositioned|rearranged|switched"),
        ("move", rf"(?:dif+er\w*|new|another|opposite|other|chang\w+) (?:\w+ ){{0,2}}{_PLACE}"),
        ("move", r"(?:posi\w+|locations?|posture|stance|pose) (?:of|.*(?:chang|dif+er)\w*)"),
        ("drop", r"(?:now|is|are) (?:off|out of) (?:the )?(?:screen|frame|view|sight|picture)"),
        ("drop", rf"{_HAS} (?:\w+ly |now |also |all )?left(?! of)|{_THING} left(?= the| it|$)"),
        ("add", r"ap+ea?red|(?<!not )(?<! t )ap+ears?(?! to\b| that| as| dif| lean)"),
        ("add", r"added|arrived|entered|show\w* up|new|additional|addition of|extra"),
    )
)
# A place or pose that is given relative to the earlier one.
_DISPLACED = re.compile(
    r"\b(?:closer|nearer|f[ua]rther|apart|instead|turned|walked|advanced|progressed|traveled"
    r"|lean\w+|bent|bending|hunched|lifted|lowered|raised|stood|sat|spread|separated|dispersed"
    r"|backed|pulled|driven|drove|climbed|crossed|reached|joined|differently|facing|head)\b"
)
# These mark a thing as newly introduced, so a `_DISPLACED` word does not make it a move.
_NEWCOMER = re.compile(r"\bthere\b|\bhas (?:an?|someone) |^(?:an?|another) .*\b(?:pulled|facing)\b")
_NEGATIVE = re.compile(
    r"\b(?:mis+ing|absent|lacks?|l[ea]ss|fewer|lesser|decreased|(?<!the )only|just(?= \d)"
    r"|not|no|none|nobody|noone|empty|vacant|cannot|(?:is|are|was|were|does|do|did|ca)n ?t)\b"
)
_MORE = re.compile(r"\b(?:more|increased)\b")
# Differences that the taxonomy has no type for.
_UNTYPED = re.compile(
    r"\b(?:dif+er[ae]nt|chang\w+|replaced|lighting|shadows? (?:is|are)|(?<!at an )angle|zoom\w*"
    r"|blurr\w+|(?:is|are|looks?|seems?) (?:\w+ )?"
    r"(?:(?:bigg|small|larg|bright|dark|light)er|same))\b"
)
_NAMES_A_THING = re.compile(
    rf"\b{_THING}\b|\b(?:there (?:is|are|s)|has|shows) (?:now|an?|\d+|two|three) \w"
    r"|^an? .* is \w+ing"
)
_KNOWN_SUBJECT = re.compile(
    rf"^(?:(?:in|on) )?(?:{_AFTER} )?"
    r"(?:the (?!is\b|are\b|differ|front|back)|they|he|she|one of the)\b"
    rf".*\b(?:{_HAS}|now|go|come)\b"
)
_IN_SIGHT = re.compile(r"\b(?:vis[ia]ble|present|seen|there|in view|entering|coming into)\b")

_NUMBERS = ("one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten")
_COUNT = re.compile(rf"\b(?:\d{{1,3}}|{'|'.join(_NUMBERS)}|an?|single)\b")
_CONJUNCTION = re.compile(r" (?:and|but|while|whereas|however|also)(?= )")
_CLAUSE_END = re.compile(r"\b(?:and|but|while|whereas|however|that|which|who|where|than|as)\b")
_VERB = re.compile(rf"\b(?:{_HAS}|moved|gone|missing|appeared|disappeared)\b")
_NEW_SUBJECT = re.compile(rf" (?:the|there|an?|another|some|\d+|{'|'.join(_NUMBERS)}|{_THING})\b")


def label(caption: str) -> tuple[str, ...]:
    """Returns every type that `caption` states, in order of first mention."""
    return merge_types(
        _statement_type(statement)
        for sentence in split_sentences(caption)
        for statement in _statements(_normalise_views(sentence))
    )


def _normalise_views(text: str) -> str:
    for view, names in _VIEW_NAMES.items():
        text = names.sub(view, text)
    if len(named := set(_VIEW.findall(text))) == 1:
        text = _OTHER_VIEW.sub(_AFTER if _BEFORE in named else _BEFORE, text)
    return text


def _statements(sentence: str) -> Iterator[str]:
    """Splits a sentence between full clauses, unless it contrasts the two pictures."""
    start = 0
    if len(set(_VIEW.findall(sentence))) < 2 and not re.search(r"\b(?:was|were) .* now", sentence):
        for conjunction in _CONJUNCTION.finditer(sentence):
            head, tail = sentence[start : conjunction.start()], sentence[conjunction.end() :]
            if _VERB.search(head) and _NEW_SUBJECT.match(tail) and _VERB.search(tail):
                yield head
                start = conjunction.end() + 1
    yield sentence[start:]


def _statement_type(text: str) -> str | None:
    if states_no_change(text) or _NO_CHANGE.search(text):
        exception = _EXCEPTION.search(text)
        if not exception:
            return NO_CHANGE
        text = text[exception.end() :].strip()
    for name, event in _EVENTS:
        if found := event.search(text):
            if name == "add" and _view_of(found, text) == _BEFORE and not _NEGATIVE.search(text):
                return "drop"  # "The first picture has an extra car."
            return name
    if counted := _compare_counts(text):
        return counted
    if (found := _NEGATIVE.search(text)) and (text.count(" ") > 1 or _NAMES_A_THING.search(text)):
        return "add" if _view_of(found, text) == _BEFORE else "drop"
    if _DISPLACED.search(text) and not _NEWCOMER.search(text):
        return "move"
    if found := _MORE.search(text):
        return "drop" if _view_of(found, text) == _BEFORE else "add"
    if _UNTYPED.search(text) or not _NAMES_A_THING.search(text):
        return None
    views = set(_VIEW.findall(text))
    if len(views) == 2:
        return "move"  # It is in both pictures, and they differ.
    if views == {_BEFORE} or (not views and re.match(r"there (?:was|were)\b(?!.* now)", text)):
        return "move" if re.search(r"\bnow\b", text) else "drop"
    if _KNOWN_SUBJECT.match(text) and not _IN_SIGHT.search(text):
        return "move"  # "The man is now by the door": the writer has seen him before.
    return "add"


def _view_of(cue: re.Match[str], text: str) -> str:
    """Returns the picture that a cue word such as "no" or "more" refers to."""
    head = _CLAUSE_END.split(text[: cue.start()])[-1]
    tail = _CLAUSE_END.split(text[cue.end() :])[0]
    view = f"({_VIEW.pattern})"
    # A picture that only qualifies the subject does not count: "the car in BEFORE is missing".
    named = (
        re.match(rf" (?:\w+ )?(?:in |on |from )?{view}(?! has| there)", tail)
        or re.search(rf"{view} (?:has |shows |does |there \w+ )(?:\w+ )?$", head)
        or re.search(rf"(?<!in )(?<!from )(?<!of ){view} $", head)
        or re.match(rf" ?(?:in |on )?{view}", head)
        or re.search(view, tail)
    )
    if named:
        return named[1]
    in_the_past = re.search(r"\b(?:was|were)(?: no|n| more| less| fewer)", head[-6:] + cue[0])
    return _BEFORE if in_the_past else _AFTER


def _compare_counts(text: str) -> str | None:
    """Returns the type of a statement that counts things in each picture."""
    if swap := re.search(r"(.*) (?:instead of|rather than|not|as opposed to) (?!an? )(\w+)", text):
        before, after = _count(swap[2]), _count(swap[1])
    else:
        text = re.sub(r"^there (?:was|were)\b(?=.* now)", _BEFORE, text)
        if _AFTER not in text:
            text = re.sub(r"\bnow\b", _AFTER, text, count=1)
        views = list(_VIEW.finditer(text))
        if len(views) != 2 or views[0][0] == views[1][0]:
            return None
        first, second = views
        conjunction = _CONJUNCTION.search(text, first.end(), second.start())
        views_lead = _count(text[: first.start()]) is None
        cut = conjunction.start() if conjunction else second.start() if views_lead else first.end()
        counts = {first[0]: _count(text[:cut]), second[0]: _count(text[cut:])}
        before, after = counts[_BEFORE], counts[_AFTER]
    if before is None or after is None or before == after:
        return None
    return "add" if after > before else "drop"


def _count(text: str) -> int | None:
    if re.search(r"\b(?:no|not|none|more|less|fewer|missing)\b", text):
        return None
    if not (found := _COUNT.search(text)):
        return None
    if found[0].isdecimal():
        return int(found[0])
    return _NUMBERS.index(found[0]) + 1 if found[0] in _NUMBERS else 1
