import collections
import dataclasses
import itertools
import json
import math
import random

import numpy as np
import pytest
from PIL import Image

from medic_jax.config.settings import DataSettings, SyntheticSettings
from medic_jax.datasets.loading import get_builder
from medic_jax.datasets.synthetic.changes import sample_changes
from medic_jax.datasets.synthetic.pairs import SPLITS, generate
from medic_jax.datasets.synthetic.render import render
from medic_jax.datasets.synthetic.views import CLEVR_CHANGE, DRASTIC, MILD
from medic_jax.errors import UserError
from medic_jax.text.taxonomy import CLEVR

SIZE = (48, 64)


def pairs(**overrides):
    defaults = {"seed": 0, "split": "train", "count": 6, "viewpoint": MILD, "objects": (3, 6)}
    return list(generate(**{"size": SIZE, **defaults, **overrides}))


def changes(scenes, viewpoint=MILD, objects=(3, 6), types=CLEVR.names):
    rng = random.Random(0)
    return [c for _ in range(scenes) for (c,) in sample_changes(rng, types, viewpoint, objects)]


def content(pair):
    return pair.id, pair.before.tobytes(), pair.after.tobytes(), pair.captions


def shifts(change):
    """How far the camera displaces each object, in picture widths."""
    first, second = change.before.view.camera, change.after.view.camera
    return [math.dist(first.project(o), second.project(o)) / 2 for o in change.before.scene]


@pytest.mark.parametrize("pairs_per_scene", [1, 12])
def test_a_longer_run_starts_with_the_shorter_one(pairs_per_scene):
    short, long = (pairs(count=count, pairs_per_scene=pairs_per_scene) for count in (4, 13))
    assert [content(pair) for pair in short] == [content(pair) for pair in long[:4]]


def test_seeds_and_splits_share_no_scene():
    everything = [pair for s in SPLITS for seed in (0, 1) for pair in pairs(seed=seed, split=s)]
    spots = [{(item.x, item.y) for item in pair.changes[0].before.scene} for pair in everything]
    assert len(set().union(*spots)) == sum(map(len, spots))
    assert len({pair.id for pair in everything}) == 6 * len(SPLITS)


@pytest.mark.parametrize(
    ("pairs_per_scene", "pictures"), [(1, 48), (4, 30), (6, 28), (8, 21), (12, 14)]
)
def test_types_cycle_and_pictures_are_shared(pairs_per_scene, pictures):
    made = pairs(count=24, pairs_per_scene=pairs_per_scene)
    assert [pair.types for pair in made] == [(name,) for name in CLEVR.names] * 4
    assert len({id(p) for pair in made for p in (pair.before, pair.after)}) == pictures
    assert len({(id(pair.before), id(pair.after)) for pair in made}) == len(made)


@pytest.mark.parametrize("most", [2, 3])
def test_several_changes_take_no_more_pictures(most):
    made = pairs(count=48, pairs_per_scene=12, most_changes=most)
    assert len({id(p) for pair in made for p in (pair.before, pair.after)}) == 28
    assert all(turn in pair.types for turn, pair in zip(CLEVR.names * 8, made, strict=True))
    assert {len(pair.types) for pair in made} == set(range(1, most + 1))
    assert {pair.types for pair in made[5::6]} == {("no_change",)}


def test_the_builder_gives_all_types_and_keeps_the_cache_of_single_changes():
    single = SyntheticSettings(image_size=SIZE, test_pairs=6)
    one, three = (
        get_builder(DataSettings(synthetic=dataclasses.replace(single, most_changes=most)))
        for most in (1, 3)
    )
    assert "most_changes" not in one.inspect_source()
    assert one.data_dir != three.data_dir
    stated = [example.types for example in three.examples("test")]
    assert stated == [pair.types for pair in pairs(split="test", most_changes=3)]
    assert max(map(len, stated)) > 1


def test_each_picture_shows_its_own_side_of_the_change():
    for pair in pairs(count=12, pairs_per_scene=12):
        for picture, shot in (
            (pair.before, pair.changes[0].before),
            (pair.after, pair.changes[0].after),
        ):
            assert (picture.shape, picture.dtype) == ((*SIZE, 3), np.uint8)
            assert not picture.flags.writeable
            np.testing.assert_array_equal(picture, render(shot.scene, shot.view, SIZE))


def test_at_strength_zero_only_the_light_moves():
    unchanged = pairs(viewpoint=0)[-1]
    assert unchanged.changes[0].before.view.camera == unchanged.changes[0].after.view.camera
    assert 0.1 < np.abs(unchanged.before.astype(int) - unchanged.after).mean() < 10


@pytest.mark.parametrize(
    ("viewpoint", "low", "high"),
    [(MILD, 0.015, 0.03), (CLEVR_CHANGE, 0.03, 0.045), (DRASTIC, 0.15, 0.4)],
)
def test_the_strength_sets_how_far_objects_shift(viewpoint, low, high):
    unchanged = changes(150, viewpoint, types=["no_change"])
    assert low < np.mean([np.mean(shifts(change)) for change in unchanged]) < high


def test_a_move_dwarfs_a_mild_shift_of_the_camera():
    for change in changes(60, types=["move"]):
        start = change.before.view.camera.project(change.old)
        end = change.after.view.camera.project(change.new)
        assert math.dist(start, end) / 2 > max(0.08, 1.5 * np.mean(shifts(change)))


def test_no_object_count_gives_the_type_away():
    made = changes(120)
    for side in ("before", "after"):
        types = collections.defaultdict(collections.Counter)
        for change in made:
            types[len(getattr(change, side).scene)][change.type] += 1
        assert sorted(types) == [3, 4, 5, 6]
        assert all(max(seen.values()) < 0.45 * seen.total() for seen in types.values())


@pytest.mark.parametrize("objects", [(1, 2), (9, 10)])
def test_the_extreme_counts_give_every_type_with_no_objects_touching(objects):
    made = changes(4, DRASTIC, objects)
    assert [change.type for change in made] == list(CLEVR.names) * 4
    for scene in (shot.scene for change in made for shot in (change.before, change.after)):
        assert len(scene) in objects
        for a, b in itertools.combinations(scene, 2):
            assert math.hypot(a.x - b.x, a.y - b.y) > a.footprint + b.footprint


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        ({"split": "valid"}, "Did you mean 'validation'"),
        ({"count": -1}, "number of pairs"),
        ({"size": (0, 64)}, "picture size"),
        ({"viewpoint": 1.5}, "from 0 to 1"),
        ({"viewpoint": math.nan}, "from 0 to 1"),
        ({"objects": (4, 4)}, "must differ"),
        ({"objects": (3, 11)}, "from 1 to 10"),
        ({"pairs_per_scene": 13}, "from 1 to 12"),
        ({"most_changes": 4}, "from 1 to 3"),
    ],
)
def test_mistakes_are_reported_before_the_first_pair_is_asked_for(mistake, message):
    valid = {"split": "train", "count": 1, "size": SIZE, "viewpoint": 0, "objects": (3, 6)}
    with pytest.raises(UserError, match=message):
        generate(0, **{**valid, **mistake})


def test_the_typical_picture_matches_that_of_clevr_change(real_data):
    folder = real_data / "clevr-change/data"
    train = json.loads((folder / "splits.json").read_text())["train"]
    paths = [folder / f"images/CLEVR_default_{index:06d}.png" for index in train if index < 100]
    real = [np.asarray(Image.open(path).convert("RGB").resize(SIZE[::-1])) for path in paths]
    ours = [pair.before for pair in pairs(count=60, viewpoint=CLEVR_CHANGE, objects=(3, 10))]
    assert np.abs(np.median(ours, axis=0) - np.median(real, axis=0)).mean() < 3
    assert np.std(ours) == pytest.approx(np.std(real), rel=0.1)
