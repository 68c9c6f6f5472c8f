"""Reading a user's captions, and writing in their words."""

import hypothesis
import pytest
from hypothesis import strategies as st

from medic_jax.photos import sentences
from medic_jax.photos.corrections.wording import Worded, is_built_in, parse
from medic_jax.photos.sentences import Clause, Thing
from medic_jax.text.taxonomy import PHOTOS

TOP_LEFT, RIGHT = (0.0, 0.0, 0.2, 0.2), (0.8, 0.4, 1.0, 0.6)
CORNERS = st.tuples(*[st.floats(0, 0.9)] * 2).map(lambda x: (*x, x[0] + 0.1, x[1] + 0.1))
NOUNS = st.sampled_from(["cup", "coffee cup", "horse", "apple"])
THINGS = st.builds(Thing, NOUNS, st.sampled_from([None, "red", "gray"]))


def reworded(caption, kind="add", boxes=(RIGHT,), color=None, **more):
    (said,) = parse(caption)
    return str(
        Worded(kind, Thing("pen"), Thing("owl", color), boxes, template=said.template, **more)
    )


@hypothesis.given(st.sampled_from(PHOTOS.changes), THINGS, THINGS, CORNERS)
def test_the_models_own_sentences_read_back(kind, old, new, box):
    hypothesis.assume(sentences.place(box) != "top left")
    old, new = (old, Thing()) if kind == "drop" else (old if kind == "replace" else new, new)
    (said,) = parse(str(Clause(kind, old, new, (box,), TOP_LEFT)))
    assert (said.type, said.places[-1][1]) == (kind, sentences.place(box))
    assert said.nouns == ((old.noun, new.noun) if kind == "replace" else (old.noun,))
    assert is_built_in(said.template)


@hypothesis.given(st.text("ab $ {}.,;\n<é猫") | st.text())
def test_any_text_parses_and_can_be_filled_in(caption):
    for said in parse(caption):
        assert str(Worded("new", Thing("a"), Thing("b"), (RIGHT,), template=said.template))


@pytest.mark.parametrize(
    ("caption", "expected"),
    [
        ("A red parcel was delivered at the top.", "an owl was delivered at the right"),
        ("the door is open", "the owl is open"),
        ("There is now a car in the bay", "There is now an owl in the bay"),
        ("Someone left", "Someone left"),
        ("Move the cup", "Move the cup"),
        ("a car of Mr. Smith came", "an owl of Mr. Smith came"),
        ("cat missing", "owl missing"),
        ("two tracks are joined on the left", "two tracks are joined at the right"),
        ("a tag says ${at} for $5", "an owl says ${at} for $5"),
        ("a cup stands to the left of the jug", "an owl stands to the left of the jug"),
        ("Die Tür ist offen", "Die Tür ist offen"),
    ],
)
def test_only_the_noun_and_the_place_are_replaced(caption, expected):
    assert reworded(caption) == expected


def test_several_places_and_the_users_preposition():
    said = reworded("a dent shows at the top", boxes=(TOP_LEFT, RIGHT), phrases={"right": "on it"})
    assert said == "an owl shows at the top left and on it"
    assert reworded("a dent shows at the top", boxes=(RIGHT,) * 4) == "an owl shows in four places"


def test_a_colour_is_said_only_if_it_was_seen():
    caption = "the car turned red"
    assert reworded(caption, "color", color="blue") == "the owl turned blue"
    assert reworded(caption, "color") == "the owl at the right has changed color"


def test_clauses_are_split_and_conditions_left_out():
    said = parse("a big, flat box has appeared, and two cars have disappeared; it is now night")
    assert [(x.type, x.is_plural) for x in said] == [("add", False), ("drop", True)]


def test_a_plain_and_parts_only_two_changes():
    assert [x.type for x in parse("a car appeared and a shadow disappeared")] == ["add", "drop"]
    assert [x.type for x in parse("a cup and a plate have disappeared")] == ["drop"]
