"""Learning from corrections, on made-up candidates whose looks are unit vectors."""

import dataclasses
import itertools

import numpy as np
import pytest

from medic_jax.captioning.regions import Text
from medic_jax.photos.corrections import storing
from medic_jax.photos.corrections.candidates import Candidate, Surveyed
from medic_jax.photos.corrections.learning import Corrected, caption, cross_validate, learn, score
from medic_jax.photos.corrections.lessons import Correction, Marked, lessons
from medic_jax.photos.corrections.regression import Regression
from medic_jax.photos.describing import Group
from medic_jax.photos.finding import Change
from medic_jax.photos.results import Findings
from medic_jax.photos.sentences import Clause, Thing
from medic_jax.text.taxonomy import NO_CHANGE, PHOTO_TYPES

LOOKS = dict(zip(["lawn", "street", "cup", "cat", "clock", "crack"], np.eye(6), strict=True))
LEFT, RIGHT, TOP = (0.1, 0.45, 0.2, 0.55), (0.8, 0.45, 0.9, 0.55), (0.45, 0.1, 0.55, 0.2)
NUMBERS = itertools.count()


def region(look, box=LEFT, kind="add", *, reported=True, scene="lawn", text=None):
    """The network calls everything a ball."""
    sides = {"add": (scene, look), "drop": (look, scene)}.get(kind, (look, look))
    things = Thing("ball" if kind != "add" else None), Thing("ball" if kind != "drop" else None)
    keys = {
        "old": LOOKS[sides[0]],
        "new": LOOKS[sides[1]],
        "scene": LOOKS[scene],
        "place": np.mean(np.reshape(box, (2, 2)), 0),
        "evidence": np.array([float(reported)]),
        "types": np.equal(PHOTO_TYPES[:-1], kind) * float(reported),
    }
    clause = Clause(kind, *things, (box,), text=text) if reported else None
    return Candidate(Change.certain(kind, box, text), clause, box, keys)


def pair(*candidates):
    groups = [Group((x.change,), x.clause) for x in candidates if x.clause]
    return Surveyed(
        Findings((), (100, 100), groups, (), 0.1, {}), candidates, candidates[0].keys["scene"]
    )


def corrected(kind, text, *candidates, boxes=None):
    return Corrected(str(next(NUMBERS)), pair(*candidates), Correction.read({kind: text}, boxes))


def says(memory, *candidates):
    return caption(pair(*candidates), memory).caption


CRACKS = [corrected("crack", "a crack runs across at the left", region("crack")) for _ in range(4)]
CUPS = [corrected("add", "a cup has appeared at the left", region("cup")) for _ in range(4)]
CLOCKS = [corrected(NO_CHANGE, "all clear", region("clock", TOP, "texture")) for _ in range(4)]


def test_a_new_type_is_learned_with_its_words_and_claims_nothing_unlike_it():
    memory = learn(CRACKS)
    result = caption(pair(region("crack", RIGHT)), memory)
    assert (result.caption, result.change_type) == ("a crack runs across at the right", "crack")
    assert sum(result.type_probabilities.values()) == pytest.approx(1)
    assert says(memory, region("cat")) == "a ball has appeared at the left"
    assert says(memory, region("crack", scene="street")) == "a ball has appeared at the left"


def test_a_noun_follows_its_object_into_other_types_and_joins_a_moves_ends():
    memory = learn(CUPS)
    assert says(memory, region("cup", TOP, "drop")) == "a cup has disappeared from the top"
    moved = says(memory, region("cup", LEFT, "drop"), region("cup", RIGHT))
    assert moved == "the cup has moved from the left to the right"


def test_a_dismissed_region_hides_nothing_else():
    memory, clock = learn(CLOCKS), region("clock", TOP, "texture")
    assert says(memory, clock) == "all clear"
    assert says(memory, clock, region("cat")) == "a ball has appeared at the left"
    assert says(memory, region("cat", TOP)) == "a ball has appeared at the top"
    assert "changed texture" in says(memory, region("clock", LEFT, "texture"))


def test_dismissed_writing_hides_none_on_the_next_line():
    def digits(top):
        return region("clock", (0.4, top, 0.5, top + 0.03), "text", text=Text("1", "2"))

    memory = learn([corrected(NO_CHANGE, "", digits(0.1)) for _ in range(4)])
    assert says(memory, digits(0.1)) == "nothing has changed"
    assert says(memory, digits(0.15)) == 'the text at the top has changed from "1" to "2"'


def test_a_missed_change_and_its_box_are_learned():
    boxes = (Marked((0.05, 0.4, 0.25, 0.6), "dent", ""),)
    memory = learn([corrected("dent", "", region("crack", reported=False), boxes=boxes)] * 3)
    result = caption(pair(region("crack", RIGHT, reported=False)), memory)
    assert result.caption == "something has changed at the right: dent"
    assert result.regions[0].box == (75, 40, 95, 60)
    assert says(memory, region("cat", reported=False)) == "nothing has changed"


@pytest.mark.parametrize(
    ("kind", "text", "types"),
    [
        ("add", "a cup has appeared at the right", {1: "add", 0: NO_CHANGE}),
        ("add", "a cup has appeared at the top", {}),
        ("add", "two cups have appeared", {0: "add"}),
        ("", "a cup is new at the left. the cat at the right is gone", {0: "add", 1: "drop"}),
        ("", "nothing has changed", {0: NO_CHANGE, 1: NO_CHANGE}),
    ],
)
def test_which_regions_a_caption_is_about(kind, text, types):
    taught = lessons([region("cup"), region("cat", RIGHT)], Correction.read({kind: text}, None))
    assert {index: x.type for index, x in taught.items()} == types


def test_extending_again_keeps_what_was_learned_and_replaces_a_pair_corrected_anew():
    again = [x._replace(correction=Correction.read({"add": "a mug is new"}, None)) for x in CUPS]
    memory = learn(again, learn(CUPS + CRACKS))
    assert says(memory, region("cup")) == "a mug is new"
    assert says(memory, region("crack")) == "a crack runs across at the left"
    assert len(memory.lessons) == 8


def test_cross_validation_never_sees_the_held_out_pair_or_its_group():
    def right(pairs, known=None):
        return score(cross_validate(pairs, known), pairs)["sentence_accuracy"]

    assert right(CRACKS) == 100
    assert right(CRACKS[:1], learn(CRACKS[:1])) == 0
    videos = [x._replace(group=x.correction.type) for x in CRACKS + CUPS]
    assert (right(videos), right(videos[:4])) == (0, 100)


def test_a_boxs_noun_is_scored():
    marked = corrected("add", "", region("cup"), boxes=(Marked(LEFT, "", "mug"),))
    scores = [score([caption(marked.surveyed, x)], [marked]) for x in (None, learn([marked]))]
    assert [x["sentence_accuracy"] for x in scores] == [0, 100]


def test_a_corrected_sentence_and_type_outrank_those_that_the_model_left_on_its_box():
    stale = (Marked(LEFT, "add", "ball"),)
    marked = corrected("drop", "a cup is gone", region("cup"), boxes=stale)
    result = caption(marked.surveyed, learn([marked]))
    assert (result.change_type, result.regions[0].object) == ("drop", "cup")


def test_a_stored_memory_says_the_same():
    @dataclasses.dataclass
    class Folder:
        read_memory: object

    memory = learn(CUPS + CRACKS + CLOCKS)
    stored = storing.read_memory(Folder(lambda: storing.encode(memory)))
    assert stored.lessons == memory.lessons
    for x in CUPS[0], CRACKS[0], CLOCKS[0]:
        old, new = (caption(x.surveyed, own) for own in (memory, stored))
        assert new.caption == old.caption
        assert new.type_probabilities == pytest.approx(old.type_probabilities)


@pytest.mark.parametrize("seed", range(3))
def test_regression_finds_the_key_that_matters_and_is_silent_far_away(seed):
    signal, noise = np.random.default_rng(seed).normal(size=(2, 60, 2))
    examples = {"signal": signal, "noise": noise}
    fitted = Regression.fit(examples, np.sin(2 * signal))
    assert fitted.scales["signal"] > 20 * fitted.scales["noise"]
    np.testing.assert_allclose(fitted(examples, examples), np.sin(2 * signal), atol=0.3)
    np.testing.assert_allclose(fitted({**examples, "signal": signal + 50}, examples), 0, atol=1e-6)
