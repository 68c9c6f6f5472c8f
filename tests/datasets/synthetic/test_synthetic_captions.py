"""Captions are read back by a parser that shares no tables or geometry with their writer."""

import dataclasses
import json
import math
import random
import re

import numpy as np
import pytest

from medic_jax.datasets.synthetic.captions import describe
from medic_jax.datasets.synthetic.changes import reverse, sample_changes
from medic_jax.datasets.synthetic.render import render
from medic_jax.datasets.synthetic.views import DRASTIC, MILD
from medic_jax.labeling.clevr import label
from medic_jax.text.taxonomy import CLEVR

COLOR = "gray|red|blue|green|brown|purple|cyan|yellow"
MATERIAL = "rubber|matte|metal|metallic|shiny"
OBJECT = (
    f"the(?: (?:small|tiny|large|big))?(?: (?:{COLOR}))?(?: (?:{MATERIAL}))?"
    " (?:cube|block|sphere|ball|cylinder|thing|object)"
)
CHANGE = re.compile(
    f"(?P<subject>{OBJECT})"
    "(?: (?:that is )?(?P<relation>behind|in front of|(?:to the )?(?:left|right) of"
    f"|on the (?:left|right) side of) (?P<landmark>{OBJECT}))?"
    f" (?:(?:changed to|turned|became) (?:(?P<color>{COLOR})|(?P<texture>{MATERIAL}))"
    "|(?P<add>has been added|has been newly placed|has appeared)"
    "|(?P<drop>is missing|is gone|has disappeared|is no longer there)"
    "|(?P<move>moved|changed its location|is in a different location))"
)
NO_CHANGE = re.compile(
    "no change (was made|has occurred)|there is no (change|difference)"
    "|nothing (has changed|was modified)|the two scenes seem identical"
    "|the scene (remains the same|is the same as before)"
)
PLAIN = {
    "tiny": "small",
    "big": "large",
    "matte": "rubber",
    "metallic": "metal",
    "shiny": "metal",
    "block": "cube",
    "ball": "sphere",
}


@pytest.fixture(scope="module")
def captioned():
    rng = random.Random(0)
    changes = [
        change
        for viewpoint in (MILD, DRASTIC) * 20
        for (change,) in sample_changes(rng, CLEVR.names, viewpoint, (3, 10))
    ]
    return [(c, describe(rng, (c,))) for change in changes for c in (change, change.reversed())]


def referent(phrase, scene):
    words = {PLAIN.get(word, word) for word in phrase.split()} - {"the", "thing", "object"}
    (item,) = (o for o in scene if words <= {o.size, o.color, o.material, o.shape})
    return item


def lead(relation, subject, landmark, camera):
    """How far `subject` lies from `landmark` in the direction that `relation` names."""
    turns = {"front": 0, "right": 90, "behind": 180, "left": 270}
    (turn,) = (turns[word] for word in relation.split() if word in turns)
    bearing = math.radians(camera.azimuth + turn)
    dx, dy = subject.x - landmark.x, subject.y - landmark.y
    return dx * math.cos(bearing) + dy * math.sin(bearing)


def assert_true(caption, change):
    before, after = set(change.before.scene), set(change.after.scene)
    if NO_CHANGE.fullmatch(caption):
        assert (change.type, before) == ("no_change", after)
        return
    said = CHANGE.fullmatch(caption)
    assert said[change.type]
    shot = change.after if said["add"] else change.before
    subject = referent(said["subject"], shot.scene)
    if said["relation"]:
        landmark = referent(said["landmark"], shot.scene)
        assert lead(said["relation"], subject, landmark, shot.view.camera) > 0.5
    gone, come = before - after, after - before
    assert gone == (set() if said["add"] else {subject})
    if said["move"]:
        (moved,) = come
        assert dataclasses.replace(moved, x=subject.x, y=subject.y) == subject
    elif said["color"]:
        assert come == {dataclasses.replace(subject, color=said["color"])}
    elif material := said["texture"]:
        assert come == {dataclasses.replace(subject, material=PLAIN.get(material, material))}
    else:
        assert come == ({subject} if said["add"] else set())


def read(sentence, before, after):
    """The object that `sentence` speaks of, as it was and as it is. No other may fit its words."""
    said, come = CHANGE.fullmatch(sentence), set(after) - set(before)
    if said["add"]:
        return None, referent(said["subject"], {*before, *after})
    old, new = referent(said["subject"], before), None
    if said["color"]:
        new = dataclasses.replace(old, color=said["color"])
    elif material := said["texture"]:
        new = dataclasses.replace(old, material=PLAIN.get(material, material))
    elif said["move"]:
        (new,) = (item for item in come if dataclasses.replace(item, x=old.x, y=old.y) == old)
    assert referent(said["subject"], {*before, *after} - {new}) == old
    return old, new


def painted(item, scene, view):
    """The number of pixels that show `item`, found by repainting it."""
    dull = [dataclasses.replace(o, material="rubber") for o in scene if o != item]
    red, cyan = (
        render((*dull, dataclasses.replace(item, color=color)), view, (48, 64)).astype(int)
        for color in ("red", "cyan")
    )
    return np.count_nonzero(np.abs(red - cyan).max(axis=-1) > 20)


def test_every_caption_is_true_and_names_one_object(captioned):
    for change, captions in captioned:
        assert len(set(captions)) == len(captions) >= 3
        for caption in captions:
            assert_true(caption, change)


@pytest.mark.parametrize("objects", [(1, 2), (2, 4), (9, 10)])
def test_several_changes_are_each_told_by_a_sentence_of_their_own(objects):
    rng = random.Random(0)
    drawn = [
        pair for _ in range(8) for pair in sample_changes(rng, CLEVR.changes, MILD, objects, 3)
    ]
    several = [pair for pair in (*drawn, *map(reverse, drawn)) if len(pair) > 1]
    assert len(several) > 20
    for changes in several:
        before, after = changes[0].before, changes[0].after
        assert objects[0] <= len(after.scene) <= objects[1]
        gone, come = set(before.scene) - set(after.scene), set(after.scene) - set(before.scene)
        assert all(before.can_name(item) for item in gone)
        assert all(after.can_name(item) for item in come)
        for caption in describe(rng, changes):
            types = tuple(change.type for change in changes)
            assert label(caption) == types == tuple(name for name in CLEVR.names if name in types)
            told = [read(sentence, before.scene, after.scene) for sentence in caption.split(". ")]
            olds, news = zip(*told, strict=True)
            assert sorted(filter(None, olds), key=repr) == sorted(gone, key=repr)
            assert sorted(filter(None, news), key=repr) == sorted(come, key=repr)


@pytest.mark.slow
def test_named_objects_show_in_the_pixels(captioned):
    for change, captions in captioned[::11]:
        shot = change.after if change.type == "add" else change.before
        parsed = filter(None, map(CHANGE.fullmatch, captions))
        phrases = {said[part] for said in parsed for part in ("subject", "landmark")} - {None}
        for item in {referent(phrase, shot.scene) for phrase in phrases}:
            alone = painted(item, (), shot.view)
            assert painted(item, shot.scene, shot.view) > max(0.6 * alone, 4)


def test_short_and_long_forms_are_mixed(captioned):
    parsed = [said for _, captions in captioned for c in captions if (said := CHANGE.fullmatch(c))]
    assert 0.4 < np.mean([bool(said["relation"]) for said in parsed]) < 0.6


def test_the_words_are_exactly_those_of_clevr_change(captioned, real_data):
    vocabulary = json.loads((real_data / "clevr-change/data/transformer_vocab.json").read_text())
    ours = {word for _, captions in captioned for caption in captions for word in caption.split()}
    assert ours == {word for word in vocabulary if not word.startswith("<")}


def test_the_parser_reads_the_real_captions(real_data):
    sample = json.loads((real_data / "clevr-change/caption_sample.json").read_text())
    assert all(CHANGE.fullmatch(caption) for captions in sample.values() for caption in captions)
