"""Recognises English captions which say that nothing changed, and say nothing else."""

import re

from medic_jax.labeling.sentences import split_sentences

_EVIDENT = "visible|noticeable|discernible|observable|obvious|apparent"
_QUALIFIER = re.compile(
    r"\b(?:almost|nearly|virtually|essentially|basically|exactly|completely|practically|visually"
    r"|really|overall|at all|any|visibly|noticeably|(?:significant|meaningful|substantial)(?:ly)?"
    rf"|(?:{_EVIDENT}|notable|major|clear)(?= change| difference)) "
)
_IMAGES = (
    r"(?:(?:both )?(?:the |these |this )?(?:two |2 |before and after |first and second )?"
    r"(?:image|picture|photo|photograph|scene|frame|view)s?|the two|they|them|both|everything) "
)
_WHERE = rf"(?:(?:between|in|to|across) {_IMAGES}|as before ){{0,2}}"
_VERBS = (
    r"(?:(?:is|are|s|was|were|ha[sd]|have|been|can|to|be"
    r"|(?:appear|seem|look|remain|stay)(?:s|ed)?) ){0,4}"
)
_CHANGE = r"(?:change|difference)s? "
_SEEN = rf"(?:{_EVIDENT}|occurred|happened|made|detected|observed|found|seen|present|taken place) "
_STATEMENT = re.compile(
    rf"(?:there {_VERBS}|i (?:can )?(?:see|find) |{_IMAGES}(?:shows?|ha(?:ve|s)) )?no {_CHANGE}"
    rf"{_WHERE}(?:{_VERBS}{_SEEN})?{_WHERE}"
    rf"|(?:there (?:is|are)|i (?:do|can))(?: ?not|n? t) (?:see |find |spot )?(?:a )?"
    rf"{_CHANGE}{_WHERE}"
    rf"|nothing {_WHERE}{_VERBS}(?:changed|different|modified|altered|happened) {_WHERE}"
    rf"|(?:{_IMAGES}{_VERBS})?(?:identical|(?:the )?same|unchanged) {_WHERE}"
    rf"|{_IMAGES}(?:has|have|did|does|do)(?: not|n t) (?:changed?|differ) {_WHERE}"
)
# Every `_STATEMENT` has one of these. Looking for them first is several times as fast.
_KEYWORD = re.compile("change|differ|nothing|identical|same")
# Other ways to name all that the pictures show. "The parking area" is only a part of it.
_SCENE = re.compile(
    r"(?i)(\b(?:on|at|within|throughout|over) )?\b(?:(?:the|this|these|both) )*(?:two )?"
    r"(?:(?:whole|entire|overall|full) )?(?:area|region|site|place|location|landscape|land|terrain"
    r"|scenery|surroundings|environment|neighbou?rhood|room|space|screen|screenshot|(?:web ?)?page"
    r"|document|map|imagery|shot|snapshot|image|picture|photo|photograph|scene|frame|view)s?\b"
    r"(?<!taken place)|^\s*(?:all|it|things)\b"
)
# These may deny a change in a wording that `_STATEMENT` lacks, as in "the shelf is unchanged".
_DENIAL = re.compile(
    r"\b(?:no(?! longer)|not|\w+n t|never|none|nothing|same|identical|un(?:changed|touched|moved)"
    r"|still|remain(?:s|ed)?|stay(?:s|ed)?)\b"
)
_EVENT = re.compile(
    r"\b(?:(?:dis)?appear(?:s|ed)|added|removed|moved|changed|replaced|turned|became|missing|gone"
    r"|vanished|opened|built|arrived|no longer|(?:is|are) now|(?:has|have) been \w+ed)\b"
)


def states_change(caption: str, *, by_default: bool | None = None) -> bool | None:
    """Whether an English caption says that something changed, or None if that is unclear.

    Args:
        by_default: The answer for a caption that neither denies a change nor has a verb of change.
    """
    sentences = split_sentences(simplify_denials(caption))
    if not (rest := [sentence for sentence in sentences if not states_no_change(sentence)]):
        return False if sentences else None
    plain = [sentence for sentence in rest if not _DENIAL.search(sentence)]
    if any(map(_EVENT.search, plain)):
        return True
    return by_default if plain == sentences else None


def simplify_denials(caption: str) -> str:
    """Replaces each sentence such as "the area is unchanged" by one that all the rules know."""

    def simplify(found: re.Match[str]) -> str:
        plain, count = _SCENE.subn(lambda x: "in " * bool(x[1]) + "the scene", found[0])
        sentences = split_sentences(plain) if count else []
        return " no change" if sentences and all(map(states_no_change, sentences)) else found[0]

    return re.sub(r"[^.;!?]+", simplify, caption) if _KEYWORD.search(caption.lower()) else caption


def states_no_change(sentence: str) -> bool:
    """Judges one of the sentences that `split_sentences` gives."""
    return bool(
        _KEYWORD.search(sentence) and _STATEMENT.fullmatch(_QUALIFIER.sub("", f"{sentence} "))
    )
