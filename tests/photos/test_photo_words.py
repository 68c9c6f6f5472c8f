"""The parts of the `photos` model that need no network: nouns, colours and sentences."""

# ruff: noqa: E501

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.photos.measures import Label, judge
from medic_jax.errors import UserError
from medic_jax.photos import naming, sentences
from medic_jax.photos.model import OPPOSITES
from medic_jax.photos.sentences import Clause, Thing
from medic_jax.photos.vocabulary import Vocabulary, read_nouns
from medic_jax.text.taxonomy import LOOKS

CORNER, MIDDLE = (0.8, 0, 1, 0.2), (0.4, 0.4, 0.6, 0.6)
CAR, SCISSORS, UNKNOWN = Thing("car", "white"), Thing("scissors"), Thing()


def test_the_embeddings_are_those_of_over_a_thousand_nouns():
    vocabulary = Vocabulary.built_in()
    assert len(set(vocabulary.nouns) - set(naming._GENERAL)) >= 1000
    np.testing.assert_allclose(np.linalg.norm(vocabulary.embeddings, axis=1), 1, atol=1e-3)
    assert {*naming._GENERAL, *naming._COMMON.split(", "), *naming._PEOPLE} <= {*vocabulary.nouns}


@given(
    st.sampled_from(["\n", "\r\n", "\r", ", ", ";", "\t", ",,\n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["", "Objects\n", "# What we keep, by shelf\n"]),
    st.sampled_from([str.upper, '"{}"'.format, " the  {} ".format]),
)
def test_nouns_as_people_save_them(tmp_path_factory, separator, encoding, heading, spell):
    nouns, path = ("fork lift", "crème jar", "box"), tmp_path_factory.mktemp("nouns") / "nouns.txt"
    path.write_bytes((heading + separator.join(map(spell, (*nouns, "box")))).encode(encoding))
    assert read_nouns(path) == nouns


@pytest.mark.parametrize(
    ("text", "message"),
    [("\n", "has 0 nouns"), ("x" * 61, "not a name"), (",".join(map(str, range(5001))), "5,001")],
    ids=["empty", "long", "many"],
)
def test_a_bad_list_of_nouns_is_refused(tmp_path, text, message):
    (tmp_path / "nouns.txt").write_text(text)
    with pytest.raises(UserError, match=message):
        read_nouns(tmp_path / "nouns.txt")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (("add", UNKNOWN, CAR, CORNER), "a white car has appeared at the top right"),
        (("add", UNKNOWN, Thing("umbrella"), MIDDLE), "an umbrella has appeared in the middle"),
        (("add", UNKNOWN, Thing("snow"), MIDDLE), "snow has appeared in the middle"),
        (("drop", SCISSORS, UNKNOWN, MIDDLE), "scissors have disappeared from the middle"),
        (("drop", Thing(None, "red"), UNKNOWN, MIDDLE), "something red has disappeared from the middle"),
        (("move", UNKNOWN, CAR, MIDDLE, CORNER), "the white car has moved from the top right to the middle"),
        (("move", UNKNOWN, CAR, MIDDLE, (0.5, 0.4, 0.7, 0.6)), "the white car in the middle has moved left"),
        (("color", CAR, Thing("car", "red"), MIDDLE), "the car in the middle has changed color from white to red"),
        (("replace", SCISSORS, Thing("bus"), MIDDLE), "the scissors in the middle have been replaced by a bus"),
        ((None, CAR, CAR, CORNER), "the car at the top right has changed"),
    ],
)  # fmt: skip
def test_clauses(arguments, expected):
    kind, old, new, box, *origin = arguments
    assert str(Clause(kind, old, new, (box,), *origin)) == expected


@pytest.mark.parametrize(
    ("kind", "noun", "boxes", "fields", "expected"),
    [
        ("drop", "person", [CORNER] * 9 + [MIDDLE] * 2, {}, "about ten people have left"),
        ("add", "house", [CORNER, MIDDLE] * 4, {"is_land": True}, "eight houses have been built"),
        ("add", "building", [CORNER], {"is_land": True, "is_counted": False}, "buildings have been built at the top right"),
        ("color", "bus", [MIDDLE] * 2, {}, "two buses in the middle have changed color"),
        ("add", "sheep", [CORNER, MIDDLE], {}, "two sheep have appeared"),
        (None, "text", [MIDDLE] * 23, {}, "text has changed in about 25 places"),
        ("move", None, [MIDDLE] * 3, {}, "three things have moved"),
    ],
)  # fmt: skip
def test_like_changes_are_counted(kind, noun, boxes, fields, expected):
    assert str(Clause(kind, Thing(noun), Thing(noun), tuple(boxes), **fields)) == expected


def test_plurals():
    nouns = {"box": "boxes", "baby": "babies", "toy": "toys", "pocket knife": "pocket knives"}
    nouns |= {"sheet of paper": "sheets of paper", "scissors": "scissors"}
    assert {noun: sentences.plural(noun) for noun in nouns} == nouns


def test_clauses_are_joined_and_the_rest_are_counted():
    assert sentences.caption(["a", "b"], 0, ()) == "a, and b"
    assert sentences.caption(["a", "b"], 3, ()) == "a, b, and there are three smaller changes"


def test_conditions_are_said_after_the_changes():
    assert sentences.caption([], 0, ()) == "nothing has changed"
    assert sentences.caption([], 0, ["night"]) == "it is now night; nothing else has changed"
    assert sentences.caption(["a"], 0, ["snow"]) == "a; snow has fallen"
    assert {*LOOKS, *OPPOSITES.values()} - sentences.CONDITIONS.keys() == {"unrelated"}


def test_a_colour_is_named_only_when_most_pixels_have_it():
    red, blue = (200, 20, 30), (30, 60, 200)
    for name, pixel in {
        "red": red,
        "blue": blue,
        "brown": (110, 65, 25),
        "black": (9, 9, 20),
    }.items():
        assert naming.color_name(np.uint8([pixel] * 7 + [(250, 250, 250)] * 3)) == name
    assert naming.color_name(np.uint8([red, blue])) is None


def test_the_benchmark_judges_each_measure():
    label = Label("", "", "", (), (200, 100), True, "add", [[0, 0, 0.2, 0.2]], ["box"])

    def verdicts(box=(0, 0, 40, 20), name="boxes", **fields):
        record = {"changed": True, "change_type": "add", "caption": "boxes, a boxer"} | fields
        return list(judge(label, record | {"regions": [{"box": box, "object": name}]}).values())

    assert verdicts() == [True] * 4
    assert verdicts(changed=False) == [False] * 4
    assert verdicts(box=(50, 0, 60, 20)) == verdicts((0, 0, 90, 45)) == [False, True, True, False]
    assert verdicts(change_type="drop") == [True, False, True, False]
    assert verdicts(name="boxer") == verdicts(caption="") == [True, True, False, False]
