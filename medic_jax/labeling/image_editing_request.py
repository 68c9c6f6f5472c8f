"""The types of edit that an Image Editing Request caption asks for.

The training captions have no punctuation, so a caption is cut into instructions at its verbs. Each
instruction takes the type of the first rule that matches it. The patterns are loose about spelling,
as the captions are.
"""

import itertools
import re

from medic_jax.labeling.sentences import merge_types, split_sentences

_REMOVE = (
    r"(?:re?mo?v\w*|delet\w+|eras\w+|eliminat\w+|rid(?: of)?|omit|hide|clear out"
    r"|(?:take|took|taken|edit|photoshop|get|blot|wipe|clone|blend) "
    r"(?:\w+ ){0,7}?(?:out|away|off)(?! \w+ing\b))"
)
_ADD = r"(?:add\w*|insert\w*|put\w*|plac(?:e|ed|ing)|paste|draw|write|type|include|attach|apply)"
_CUT = r"(?:crop\w*|cut\w*|isolate|extract|select|outline|take)"
_BACKDROP = r"(?:ba[ck]+ ?(?:g[rounda]{3,6}|round)s?|back ?drop)"
_BACKGROUND = rf"(?:{_BACKDROP}|scenery|sky|surroundings?|setting)"
_PICTURE = r"(?:pic|pict\w+|photo|photos|photograph|im[ag]+es?|everything|whole|entire|overall)"
_COLOR = (
    r"(?:(?:red|blue?|green|yellow|orange|purple?|pink|brown|gr[ae]y)(?:d?ish|d?er)?"
    r"|black|white|gold|golden)"
)
_LIGHT = (
    r"(?:br[ig]+(?:[ht]{2}|te[rn])\w*|dark(?:en\w*|er|ness)|ligh?ten\w*|lighter|lighting|lightness"
    r"|contra[sc]t\w*|\w*expos\w+|illuminat\w+|dim|dimm\w+|light (?:up|it)|highlights"
    r"|(?<=enhance the )light)"
)
_CAST = rf"(?:hues?|tint\w*|caste?|(?:over|under)?tones?|{_COLOR}ness|haze|haziness|grain\w*|noise)"
_LOOK = (
    rf"(?:\w*satur\w+|{_CAST}|toned|filter\w*|sepia|gr[ae]y ?scale|monochrom\w+"
    r"|black (?:and |n )?white|colou?ri[sz]\w+|colou?rful|vibran\w+|vivid\w*|warm\w*|cooler"
    r"|sharp\w*|clear\w*|clari\w+|crisp\w*|\w*blur\w*|focus\w*|soft\w*|smooth\w*|definition"
    r"|resolution|quality|\w*pixel\w*|damaged?|despeckle|restor\w+|repair\w*|enhanc\w+"
    r"|fad(?:e|ed)|vintage|sketch|cartoon(?:ize|ish)|effects?|balanced?|invert|negative|bokeh)"
)
_SIZE = (
    rf"(?:(?:re|un)?crop\w*|zoom\w*|rotat\w+|flip\w*|mirror(?:ed)?(?= (?:the|it|{_PICTURE}))"
    r"|straight\w*|tilt\w*|re ?siz\w+|size|(?:re)?scale|enlarg\w+|shr[iu]nk\w*|stretch\w*|expand\w*"
    r"|extend\w*|widen|trim(?= )|smaller|larger|bigger|wider|closer|close ?up|degrees?|\w*clockwise"
    r"|upside down|right side up|miniaturi[sz]e|sideways|longer|taller|shorter|elongate"
    r"|minimize|shorten|magnify|(?:re)?center(?= (?:the|on|image|photo))|portrait mode"
    r"|orientation|blow up)"
)
_WORDS = r"(?:\w+ )"
# Words that stay within one noun phrase: "the whole blue", but not "the man in the".
_MODIFIERS = r"(?:(?!(?:in|from|on|to|of|at|into|behind|and|with) )\w+ ){0,4}"
_CLUTTER = r"(?:people|person|m[ae]n|objects?|items|text|letter|words|line|cars?)"
_FEATURE = r"(?:skin|hair|beard|eyebrows?|lips|teeth|nose|ears?|neck|arms?|legs?|fingers?|tattoo)"
_SUBJECT = r"(?:m[ae]n|wom[ae]n|guy|lady|girl|boy|kid|child|children|person|people|couple|baby)s?"
_MARGIN = r"(?:top|bottom|left|right|upper|lower|sides?|edges?)(?: (?:part|portion|half|side))?"
_END = r"(?=$| (?:and|in|from|on|to|of|at|around|behind|so|except|for|with|replace|here|but)\b)"
_DEGREE = r"(?:(?:the|a|an|some|more|less|all|of|little|bit|so|much|this|that|slight|extra) )*"

_RULES = tuple(
    (name, re.compile(rf"\b(?:{pattern})\b"))
    for name, pattern in (
        # An adjustment of one thing's look, or of the background alone.
        ("replace", rf"^(?:lighten|darken|colou?ri[sz]e|filter|invert|distort|elongate|change|make)"
                    rf" (?!.*(?:{_BACKGROUND}|sharp|clear|focus|bright|black and white))"
                    rf"(?!{_DEGREE}{_PICTURE}){_MODIFIERS}{_FEATURE}"),
        ("background", rf"^(?:brighten|darken|lighten|change) (?:up )?{_MODIFIERS}{_BACKDROP}"),
        ("background", rf"^make {_MODIFIERS}{_BACKDROP}"),
        ("background", rf"^{_DEGREE}{_BACKDROP} (?!{_CLUTTER}).*(?:be|is|was) {_REMOVE}"),
        # Opening verbs that decide the type on their own.
        ("style", r"^(?:sharpen|filter|(?:de)?saturate|colorize|restore)"
                  r"(?! .*(?:darker|ground|contrast))"),
        ("illumination", r"^(?:brighten|darken|lighten)"),
        ("resize", rf"^(?:uncrop|zoom|crop (?:the |this )?{_PICTURE} (?:to|so|in))"),
        ("resize", rf"^(?:{_REMOVE}|cut off) {_DEGREE}{_MARGIN} of {_DEGREE}{_PICTURE}"),
        ("style", rf"^(?:distort|warp|swirl|animate|posterize|emboss) {_DEGREE}{_PICTURE}"),
        # Verbs of adding and removing whose object is not a thing in the scene.
        ("illumination", rf"(?:{_ADD}|{_REMOVE}) {_DEGREE}(?:{_LIGHT}|light){_END}"),
        ("illumination", rf"{_ADD} (?:{_DEGREE}shadows|{_MODIFIERS}(?:lighting|brightness))"),
        ("background", rf"{_CUT} {_MODIFIERS}{_BACKGROUND} (?:out|away|off)"),
        ("style", rf"(?:take|{_REMOVE}) {_MODIFIERS}(?:{_CAST}|(?<!ground )filter)"),
        ("background", rf"{_REMOVE} (?:all of )?{_MODIFIERS}\w*{_BACKGROUND}(?! {_CLUTTER})"),
        ("background", rf"{_REMOVE} (?:everything|all)(?! colou?r) {_WORDS}{{0,5}}"
                       r"(?:but|except|around)"),
        ("background", rf"{_ADD} (?:in )?{_MODIFIERS}{_BACKGROUND}"),
        ("style", rf"(?:{_ADD}|{_REMOVE}) {_DEGREE}(?:{_COLOR} (?:and )?)*{_LOOK}{_END}"),
        ("style", rf"{_ADD} {_MODIFIERS}(?:\w*filter|effects?|sepia|overlay|{_CAST})"
                  r"(?! (?:frame|border))"),
        ("replace", rf"{_ADD} {_MODIFIERS}(?:colou?rs?|{_COLOR}) (?:to|onto|on) "
                    rf"(?!{_MODIFIERS}(?:{_PICTURE}|{_BACKGROUND}|it)\b)\w+"),
        ("style", rf"(?:{_ADD}|{_REMOVE}) {_DEGREE}(?:{_COLOR} )?colou?rs?"
                  r"(?! to (?:his|her|eyes))"),
        ("style", rf"{_ADD} {_DEGREE}{_COLOR}(?:$| to {_DEGREE}{_PICTURE})"),
        # Moving the subject to another scene.
        ("background", rf"(?:{_ADD}|photoshop|edit|move) {_WORDS}*"
                       r"(?:on|onto|in|into|to|against|behind) "
                       rf"(?!the |{_BACKGROUND}){_WORDS}{{1,5}}{_BACKGROUND}"),
        ("background", r"(?:put|place|insert|paste|edit|photoshop|move) "
                       rf"(?:him|her|them|(?:the |this |these )?{_SUBJECT}) (?:\w+ly )?"
                       r"(?:on|onto|in|into|at|inside) (?:an?|space|front|another)"),
        ("background", rf"^(?:put|place) (?:this|these) {_MODIFIERS}in front of"),
        ("background", rf"^crop {_MODIFIERS}(?:into|onto) {_MODIFIERS}{_BACKGROUND}"),
        ("background", rf"{_ADD} {_DEGREE}{_COLOR} (?:colou?r )?to {_MODIFIERS}{_BACKGROUND}"),
        # Taking away, putting in and swapping things.
        ("replace", rf"{_REMOVE} (?!.*{_BACKGROUND}).*replac\w+"),
        ("drop", rf"^(?:{_CUT}) {_WORDS}+out of (?:the |this )?{_PICTURE}$"),
        ("drop", _REMOVE),
        ("background", rf"{_CUT} (?:out|off|away) (?:the )?{_BACKGROUND}"),
        ("background", rf"{_CUT} {_WORDS}+(?:from|out of|without|onto) {_MODIFIERS}{_BACKGROUND}"),
        ("add", rf"^(?:{_ADD}|ad|edit in|photoshop in|(?:make|create) a shadow)"),
        ("replace", rf"^(?:replac\w+|swap\w*|switch\w*|substitute) (?!.*{_BACKGROUND})"),
        # Qualities of the picture, whatever the verb.
        ("illumination", rf"{_LIGHT}(?! (?:{_COLOR}|colou?r)\b)"),
        ("resize", r"^(?:crop|zoom|rotat|flip|enlarg|shrink)\w*"),
        ("background", _BACKGROUND),
        ("resize", rf"^(?:turn|move) {_DEGREE}{_PICTURE} (?:to the )?(?:left|right|up|down)"),
        ("resize", _SIZE),
        ("style", _LOOK),
        ("illumination", r"shadows?|shading|light$|dark$|(?:the|more|less) light"),
        ("style", rf"(?<!in the ){_PICTURE} (?!of){_WORDS}{{0,4}}"
                  rf"(?:{_COLOR}|colou?r\w*|paint\w+|drawing|art|style)"),
        ("style", r"^(?:make|change) (?:all )?(?:of )?(?:the )?colou?rs (?!of|on|in)\w+|channel"),
        ("style", rf"{_PICTURE} (?:to )?look like|style (?:of the )?{_PICTURE}|wash(?:ed)? ?out"),
        ("style", rf"colou?r\w* (?:(?:of|on|in|for|to|the|this) )*{_PICTURE}"),
        ("style", rf"^(?:\w+ )?{_DEGREE}colou?r(?:s|ing)?(?: (?:more|less|pop|needs?|scheme).*)?$"),
        ("style", rf"^(?:increase|decrease|reduce|boost|adjust|correct) .*(?:{_COLOR}|colou?rs?)"),
        ("style", rf"^(?:fix|clean|improve|revamp|retouch|touch) (?:up )?{_DEGREE}{_PICTURE}"),
        # Weak evidence. Any other alteration of an object replaces it.
        ("add", r"^give (?!.*\b(?:hair|face|eyes|tan|skin|head)\b)"),
        ("add", rf"(?:be|is|are|was|been) {_ADD}"),
        ("add", r"needs an?|^(?:make|create) an? (?:frame|border)"),
        ("add", r"^(?:photoshop|create|duplicate|superimpose|cover|copy|overlay|enter)"),
        ("drop", r"^cut out|^(?:clean|reduce|fix) .*(?:glare|marks|wrinkles|red ?eye)"),
        ("style", r"airbrush|touch up|retouch|fill in|define|intensi\w+"),
        ("replace", r"chang\w+|replac\w+|swap\w*|mak(?:e|ing)|turn\w*|give|(?:re)?colou?r|paint"
                    r"|convert|transform|alter|dye|whiten|open|close|fix|distort|warp"
                    r"|edit|slim|say|reverse|fill|bring|pull|show|blend"),
    )
)  # fmt: skip

_VERBS = (
    r"add|insert|put|place|paste|draw|write|apply|remove|delete|erase|get rid|take|edit|photoshop"
    r"|change|replace|swap|make|turn|give|convert|crop|cut|isolate|select|zoom|rotate|flip|resize"
    r"|straighten|enlarge|shrink|brighten|darken|lighten|increase|decrease|reduce|adjust|raise"
    r"|sharpen|blur|enhance|colorize|saturate|desaturate|restore|fix"
    r"|shorten|stretch|distort|boost|eliminate|improve"
)
# After these words a verb is a noun, or says how or why the instruction is carried out.
_NOT_BEFORE_A_VERB = ("to", "the", "a", "in", "of", "that", "will", "not", "color", "so")
_NEXT_INSTRUCTION = re.compile(
    "".join(rf"(?<!\b{word})" for word in _NOT_BEFORE_A_VERB)
    + rf" (?=(?:{_VERBS})\b)(?!replace (?:it |them |him |her )?(?:with|by)\b)"
)
_PREAMBLE = re.compile(
    r"^(?:(?:na|please|first|then|now|also|and|just|simply|basically|carefully|can|could"
    r"|i|we|you|youre|want|wanna|need|should|would|like|going|gonna|to|so|\w+(?:ant|ight)ly) )+"
)
_CUTS_OUT = re.compile(rf"^(?:take|{_CUT}(?! (?:the |this )?{_PICTURE}$))\b(?! (?:away|off)|$)")
_PASTES = re.compile(
    rf"^{_ADD} (?:(?:him|her|it|them) (?:in|on|into|onto|to|against|next|over)\b"
    rf"|(?:this|the|these|cropped) .* (?:in|on|into|onto) .*(?:{_BACKGROUND}|picture|scene|front))"
    rf"|^(?:put|place|paste) .*{_BACKGROUND}"
)
_ELABORATES = re.compile(r"^(?:make|turn|change|color) (?:it|them)\b")
# Qualities that one instruction can list together: "make it sharper and brighter".
_QUALITIES = {
    name: re.compile(rf"\b{words}\b")
    for name, words in {"illumination": _LIGHT, "style": _LOOK, "resize": _SIZE}.items()
}


def label(caption: str) -> tuple[str, ...]:
    """Returns every type that `caption` asks for, in order of first mention."""
    instructions = [
        instruction.removesuffix(" and").removesuffix(" then")
        for sentence in split_sentences(re.sub("['\u2019]", "", caption))
        for instruction in _NEXT_INSTRUCTION.split(_PREAMBLE.sub("", sentence))
    ]
    types: list[str] = []
    for instruction, following in itertools.pairwise([*instructions, ""]):
        name = next((name for name, rule in _RULES if rule.search(instruction)), None)
        if _CUTS_OUT.match(instruction) and _PASTES.match(following):
            types.append("background")  # "Cut out the dog and put it on a beach."
        elif name in _QUALITIES:
            types += _qualities(instruction, name)
        elif name and not (types and _only_continues(instruction, name)):
            types.append(name)
    return merge_types(types)


def _qualities(instruction: str, name: str) -> list[str]:
    """Returns the type `name` and any others joined to it by "and", in the order stated."""
    listed = [
        next((quality for quality, words in _QUALITIES.items() if words.search(part)), None)
        for part in instruction.split(" and ")
    ]
    return list(filter(None, listed)) if name in listed else [name]


def _only_continues(instruction: str, name: str) -> bool:
    """Checks if this continues the last edit, as in "remove the background and make it white"."""
    pattern = {"add": _PASTES, "replace": _ELABORATES}.get(name)
    return bool(pattern and pattern.match(instruction))
