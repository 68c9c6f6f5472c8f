"""The generated pairs that `photos` trains on: their masks, their variety and their builder."""

import collections

import cv2
import numpy as np
import pytest
from PIL import Image

from medic_jax.config.settings import DataSettings, PhotosSettings
from medic_jax.datasets.loading import get_builder
from medic_jax.datasets.photos import graphics, land, scenes
from medic_jax.datasets.photos.builder import read_pair
from medic_jax.datasets.photos.layers import Plan, View, render
from medic_jax.datasets.photos.library import Library
from medic_jax.datasets.photos.pairs import MOST_CHANGES, sample_pair
from medic_jax.errors import UserError
from medic_jax.text.taxonomy import KINDS, LOOKS, PHOTOS
from tests.support.cli import medic

STILL = View(np.eye(3), np.zeros(2), np.zeros(2))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for name in ("frames/one.JPG", "aerial/town.png", "objects/red ball/a.png", ".hidden/x.png"):
        (folder / name).parent.mkdir(parents=True)
        pixels = cv2.resize(rng.integers(256, size=(9, 12, 3), dtype=np.uint8), (400, 300))
        if "objects" in name:
            pixels = cv2.circle(np.zeros((90, 90, 4), np.uint8), (45, 45), 30, (220, 0, 0, 255), -1)
        Image.fromarray(pixels).save(folder / name)
    (folder / ".hidden/x.png").write_text("A hidden file is not read.")
    return folder


@pytest.fixture(scope="module")
def library(folder):
    paths = [x.relative_to(folder) for x in folder.glob("[!.]*/**/*.*")]
    return Library(folder, sorted(paths), "train")


@pytest.fixture(scope="module")
def pairs(library):
    return [sample_pair(np.random.default_rng(seed), library) for seed in range(300)]


def builder(source="", **counts):
    photos = PhotosSettings(pairs=4, validation_pairs=1, test_pairs=1, **counts)
    return get_builder(DataSettings(name="photos", source=str(source), photos=photos))


@pytest.mark.parametrize(
    "make", [scenes.photograph, scenes.table, scenes.crowd, scenes.cartoon, graphics.page]
)
@pytest.mark.parametrize("changes", [0, 1, 5])
def test_under_one_camera_the_pixels_differ_only_at_the_masks(library, make, changes):
    found = 0
    for seed in range(4):
        scene = make(np.random.default_rng(seed), library, Plan(changes))
        (old, was), (new, now) = (render(scene, n, STILL, np.random.default_rng(0)) for n in (0, 1))
        differs = abs(old - new).max(-1) > 0.5  # A shadow darkens by less.
        near = cv2.dilate(np.maximum(was, now), np.ones((7, 7))) > 0
        assert (differs & ~near).sum() <= 0.02 * differs.sum()
        found += len(np.unique([was, now])) - 1
    assert 3 * changes <= found <= 4 * changes


def test_an_addition_shows_after_and_a_removal_before(pairs):
    for pair in pairs:
        assert np.unique(pair.masks[pair.masks > 0]).tolist() == [*range(1, len(pair.changes) + 1)]
        for number, change in enumerate(pair.changes, 1):
            shown = (pair.masks == number).any((1, 2)).tolist()
            expected = {"add": [False, True], "drop": [True, False], "move": [True, True]}
            assert shown == expected.get(change.type, shown)


def test_the_pairs_are_varied(pairs):
    changes = [change for pair in pairs for change in pair.changes]
    assert {x.type for x in changes} == set(PHOTOS.changes)
    assert {x.kind for x in changes} == set(KINDS)
    assert {name for pair in pairs for side in pair.looks for name in side} == set(LOOKS)
    assert {pair.camera for pair in pairs} == {"", "rotated", "mirrored", "viewpoint"}
    assert "red ball" in {x.noun for x in changes}
    counts = collections.Counter(len(pair.changes) for pair in pairs)
    assert 60 < counts[0] < 140
    assert 12 <= max(counts) <= MOST_CHANGES


def test_the_homography_aligns_a_turned_or_mirrored_picture(pairs):
    def likeness(a, b):
        return np.corrcoef(*(cv2.blur(x, (9, 9)).ravel() for x in (a, b)))[0, 1]

    turned = [x for x in pairs if x.camera in ("rotated", "mirrored")]
    gains = [
        likeness(cv2.warpPerspective(old, x.homography, (252, 252), None, 1, 1), new)
        - likeness(old, new)
        for x in turned
        for old, new in [x.pictures]
    ]
    assert np.median(gains) > 0.2


def test_land_is_built_on_without_any_pictures(tmp_path):
    scene = land.aerial(np.random.default_rng(1), Library(tmp_path, [], "train"), Plan(4))
    assert "building" in {(x.after or x.before).kind for x in scene.items if x.type}


def test_the_builder_stores_each_pair_with_its_truth(folder):
    first, other = builder(folder), builder(folder, seed=1)
    records = first.prepare()["train"].records
    stored = [read_pair(example) for example in first.as_data_source("train")]
    assert [x.types for x in records] == [
        tuple(dict.fromkeys(x.type for x in pair.changes)) or ("no_change",) for pair in stored
    ]
    assert all(x.pictures.shape == (2, 252, 252, 3) == (*x.masks.shape, 3) for x in stored)
    assert [x.after for x in first.examples("train")] == [x.after for x in first.examples("train")]
    assert next(other.examples("train")).after != next(first.examples("train")).after


def test_it_draws_everything_without_a_source():
    counts = [f"--config.data.photos.{x}=3" for x in ("pairs", "validation_pairs", "test_pairs")]
    assert (
        medic("prepare", "--config=photos", *counts, "--json").json["splits"]["test"]["pairs"] == 3
    )


def test_a_source_without_pictures_or_with_a_damaged_one_is_refused(tmp_path):
    with pytest.raises(UserError, match="not a folder with pictures"):
        builder(tmp_path)
    (tmp_path / "frame.jpg").write_text("not a picture")
    with pytest.raises(UserError, match=r"frame\.jpg"):
        builder(tmp_path).prepare()
