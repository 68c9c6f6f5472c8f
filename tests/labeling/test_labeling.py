import collections
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from medic_jax.errors import UserError
from medic_jax.labeling.rules import get_labeller, pair_type
from medic_jax.text.taxonomy import CLEVR

label = get_labeller("clevr")

NO_CHANGE_PHRASES = [
    "no change was made",
    "there is no change",
    "there is no difference",
    "no change has occurred",
    "nothing has changed",
    "nothing was modified",
    "the two scenes seem identical",
    "the scene remains the same",
    "the scene is the same as before",
]
ENDINGS = {
    "changed to cyan": "color",
    "change to red": "color",
    "turned gray": "color",
    "became yellow": "color",
    "changed to metallic": "texture",
    "turned matte": "texture",
    "became shiny": "texture",
    "has been added": "add",
    "has been newly placed": "add",
    "has appeared": "add",
    "is missing": "drop",
    "is gone": "drop",
    "has disappeared": "drop",
    "is no longer there": "drop",
    "moved": "move",
    "changed its location": "move",
    "is in a different location": "move",
}
SUBJECTS = [
    "the ball",
    "the tiny red metal cube that is on the left side of the big rubber thing",
    "the other large sphere the same color as the shiny block",
    "the other object that is made of the same material as the green ball",
    "the matte cylinder behind the blue cube in the after image",
]
CHANGES = [(f"{subject} {end}", name) for subject in SUBJECTS for end, name in ENDINGS.items()]
EXAMPLES = CHANGES + [(phrase, "no_change") for phrase in NO_CHANGE_PHRASES]


def test_the_ending_decides_whatever_the_subject():
    assert [label(caption) for caption, _ in EXAMPLES] == [(name,) for _, name in EXAMPLES]
    assert {name for _, name in EXAMPLES} == set(CLEVR.names)


def test_every_real_set_gets_one_type_that_its_words_bear_out(real_data):
    sets = json.loads((real_data / "clevr-change/caption_sample.json").read_text())
    last_words = collections.defaultdict(set)
    for captions in sets.values():
        [(name,)] = {label(caption) for caption in captions}
        last_words[name].update(caption.split()[-1] for caption in captions)
    assert len(sets) == 195
    assert last_words == {
        "color": {"red", "cyan", "brown", "blue", "purple", "green", "gray", "yellow"},
        "texture": {"rubber", "matte", "metal", "metallic", "shiny"},
        "add": {"added", "placed", "appeared"},
        "drop": {"missing", "gone", "disappeared", "there"},
        "move": {"moved", "location"},
    }


def test_a_view_may_follow_the_ending():
    assert label("the red cube is missing in the after image") == ("drop",)


def test_a_caption_cut_at_any_word_has_no_type():
    for caption, _ in EXAMPLES:
        words = caption.split()
        for length in range(len(words)):
            cut = " ".join(words[:length])
            is_whole = cut in ("no change", "the scene is the same")  # Each is a statement too.
            assert label(cut) == (("no_change",) if is_whole else ())


@pytest.mark.parametrize(
    "caption",
    [
        "moved",
        "the red is missing",
        "the cube left of the moved",
        "the cube behind the large turned red",
        "the cube has not moved",
        "the cube hasn't moved",
        "no object moved",
        "the cube is missing moved",
        "the cube turned red became blue",
        "the cube moved moved",
        "the cube turned red rubber",
        "the cube changed to <UNK>",
        "the cube removed",
        "the scene is the same as the cube moved",
        "there is no change the ball is gone",
        "the ball is gone there is no change",
    ],
)
def test_a_garbled_caption_has_no_type(caption):
    assert label(caption) == ()


@given(
    st.sampled_from(EXAMPLES),
    st.sampled_from([str.upper, str.title, str.capitalize]),
    st.text(" \t\n\xa0,", min_size=1),
    st.text(' .!"\r\n'),
)
def test_case_spacing_and_punctuation_do_not_matter(example, recase, gap, edge):
    caption, name = example
    assert label(edge + recase(caption).replace(" ", gap) + edge) == (name,)


@given(st.sampled_from(EXAMPLES), st.sampled_from(EXAMPLES))
def test_two_captions_run_together_have_no_type(first, second):
    assert label(f"{first[0]} {second[0]}") == ()


@given(st.text())
def test_unrelated_text_has_no_type(text):
    assert label(text) == ()


@pytest.mark.parametrize(
    ("caption_types", "expected"),
    [
        ([("add",), ("move",), ("move",)], "move"),
        ([("move",), ("add",), ("add",), ("move",)], "move"),
        ([(), (), ("drop", "add"), ("add",)], "add"),
        ([(), ()], None),
        ([], None),
    ],
)
def test_a_pair_takes_the_most_frequent_type_and_the_first_on_a_tie(caption_types, expected):
    assert pair_type(iter(caption_types)) == expected


def test_an_unknown_labeller_is_named_with_the_nearest():
    with pytest.raises(UserError, match="Did you mean 'clevr'"):
        get_labeller("clever")
