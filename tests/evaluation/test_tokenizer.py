import json
import shutil
import string
import subprocess
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.tokenizer import ptbtokenizer

from medic_jax.evaluation.tokenizer import tokenize

needs_java = pytest.mark.skipif(not shutil.which("java"), reason="the reference needs Java")

AWKWARD = [
    "",
    "...",
    "The grey centre changed colour.",
    "cannot CANNOT cannot-do gonna wanna wannabe gotta lemme gimme 'tis 'twas",
    "isn't can't won't shouldn't've I'm we're he'd she'll IT'S DON'T dont its",
    "the dogs' bowls, the dog\u2019s bowl, isn\u2019t it's. it'sa",
    "\u201ccurly\u201d \u2018single\u2019 \"plain\" 'one' `tick` «x» ''a'' ``a``",
    "o'clock O'Neil rock'n'roll ma'am y'all 'em 'til the '90s 1990's c'mon goin' a'b",
    "(a) [b] {c} <UNK> </s> < > << >> -LRB-",
    "and/or a/b/c/d 1/2 3 1/2 w/ w/o 12/25/2020 red-ish/blue a\\b",
    "b&w B&W black & white &amp; &lt; &quot; &nbsp; x",
    "3.5 1,000 .5 5. 10:30 -5 +5 5-6 5% $5.50 US$5 #1 #tag @me 3x4 2nd 3.5cm 3.5-inch 5'10\"",
    "Mr. Smith, st. etc. e.g. vs. U.S. a.m. no. 5 No. fig. 2 approx. in. pic. U.S.-made",
    "he is in lot B. The car is in lot c. the van left",
    "end.Start one,two one;two what?now a.png 1.png file_1.jpg cat., dog.; red.)",
    "wait... what.. a . . . b … ?! !! -- --- ----- a--b a\u2014b a\u2013b",
    "well-known -ish pre- x_y _ __ _a a_ co-op's",
    "café NAÏVE 汽车不见了。 машина, कार गायब ½ m² 90° € £5 ¢ © → a😀b",
    "* ** a*b + c++ C# == ^ ~ ||| %% a=b :) :-( :D",
    "one\rtwo\vthree\ffour\u2028five\u2029six\nseven\teight\xa0nine",
]


def ptb_tokenize(captions):
    """What pycocoevalcap gives, from its own jar but without writing into its folder."""
    jar = Path(ptbtokenizer.__file__).with_name(ptbtokenizer.STANFORD_CORENLP_3_4_1_JAR)
    program = ["edu.stanford.nlp.process.PTBTokenizer", "-preserveLines", "-lowerCase"]
    # The jar looks past the end of a line, so a neutral one keeps each caption from the next.
    text = "".join(" ".join(caption.split()) + "\nand\n" for caption in captions)
    output = subprocess.run(
        ["java", "-cp", jar, *program], input=text.encode(), capture_output=True, check=True
    )
    return [
        " ".join(word for word in line.rstrip().split(" ") if word not in ptbtokenizer.PUNCTUATIONS)
        for line in output.stdout.decode().split("\n")[: 2 * len(captions) : 2]
    ]


def disagreements(captions):
    return [
        (caption, expected, tokenize(caption))
        for caption, expected in zip(captions, ptb_tokenize(captions), strict=True)
        if tokenize(caption) != expected
    ]


def captions_in(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, list):
        for item in value:
            yield from captions_in(item)
    elif isinstance(value, dict):
        fields = value.keys() & {"annotations", "caption", "sentences", "sents"}
        yield from captions_in([value[field] for field in fields or value])


@needs_java
def test_equals_the_jar_on_every_real_caption(real_data):
    files = [path for path in real_data.rglob("*.json") if path.name != "type_mapping.json"]
    captions = {text for path in files for text in captions_in(json.loads(path.read_bytes()))}
    assert len(captions) > 30_000
    assert disagreements(sorted(captions)) == []


@needs_java
def test_equals_the_jar_on_awkward_text():
    assert disagreements(AWKWARD) == []


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("The car isn't there; I cannot see it.", "the car is n't there i can not see it"),
        ('Crop the "dog" (left), 3.5% off', "crop the dog -lrb- left -rrb- 3.5 % off"),
        (" a\r\nred\u2028t-shirt\t", "a red t-shirt"),
        ("?", ""),
    ],
)
def test_known_answers(text, expected):
    assert tokenize(text) == expected


@given(st.text() | st.text(string.printable))
def test_any_text_gives_one_line_of_lower_case_tokens(text):
    tokens = tokenize(text)
    assert len(tokens.splitlines()) <= 1
    assert tokens == tokens.lower().strip()
    assert "  " not in tokens


@given(st.text("abnot19 .,'-/()?"))
def test_no_letter_or_digit_is_lost(text):
    kept = tokenize(text).replace("-lrb-", "").replace("-rrb-", "")
    assert list(filter(str.isalnum, kept)) == list(filter(str.isalnum, text))
