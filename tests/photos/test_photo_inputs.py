"""What the network for photographs is given, and how its maps are read. No network runs here."""

import cv2
import numpy as np
import pytest

from medic_jax.datasets.photos.pairs import Change, Pair
from medic_jax.models.locator import CUES, Maps
from medic_jax.photos import inputs
from medic_jax.photos.examples import Batches, targets
from medic_jax.photos.finding import find_changes
from medic_jax.photos.networks import Seen, whole_cells
from medic_jax.photos.registration import align
from medic_jax.text.taxonomy import KINDS, LOOKS, PHOTOS


def picture(seed, size=(84, 56)):
    coarse = np.random.default_rng(seed).integers(
        40, 200, (size[1] // 6, size[0] // 6, 3), np.uint8
    )
    return cv2.resize(coarse, size, interpolation=cv2.INTER_CUBIC)


@pytest.mark.parametrize("seed", range(3))
def test_exposure_is_matched_whatever_changed(seed):
    rng = np.random.default_rng(seed)
    new = rng.integers(20, 200, (40, 50, 3), np.uint8)
    old = (new * rng.uniform(0.6, 1.2, (1, 1, 3))).round().astype(np.uint8)
    old[:10] = (255, 0, 0)
    matched = inputs.match_exposure(old, new, np.ones((40, 50), bool))
    assert np.abs(matched[10:].astype(int) - new[10:]).mean() < 1.5


def test_mirroring_the_cues_is_mirroring_the_pictures():
    old, new, covered = picture(0), picture(0), np.ones((56, 84), bool)
    new[14:21, 7:14] = 255
    cues = inputs.measure(old, new, covered).cues
    flipped = inputs.measure(old[:, ::-1].copy(), new[:, ::-1].copy(), covered).cues
    first = np.s_[..., ::CUES]  # The difference in lightness, of each subcell.
    assert np.argwhere(cues[1][first] > 2).tolist() == [[1, 0, 1]]
    np.testing.assert_allclose(inputs.mirrored(cues)[first], flipped[first], atol=0.1)


def test_what_only_one_camera_saw_is_filled_in():
    old, new = picture(0) // 2, picture(0)
    covered = np.indices((56, 84))[1] > 20
    old[~covered] = 255
    assert abs(inputs.measure(old, new, covered).pictures[0] - new / 2).max() < 4


def shifted_pair():
    """An addition of one pixel, and a removal that the homography shifts by two subcells."""
    masks = np.zeros((2, 252, 252), np.uint8)
    masks[1, 3, 3], masks[0, 70:84, 70:84] = 1, 2
    changes = Change("add", "", "mark"), Change("drop", "", "object")
    shift = np.array([[1, 0, 0], [0, 1, -14], [0, 0, 1.0]])
    return Pair(np.zeros((2, 252, 252, 3), np.uint8), masks, changes, shift, (("night",), ()))


def test_targets_are_in_the_after_frame_and_keep_a_speck():
    truth = targets(shifted_pair())
    assert np.argwhere(truth.regions == 1).tolist() == [[0, 0]]
    assert np.argwhere(truth.regions == 2).tolist() == [[8, 10], [8, 11], [9, 10], [9, 11]]
    assert [truth.sides[0, 0].tolist(), truth.sides[8, 10].tolist()] == [[0, 1], [1, 0]]
    assert KINDS[truth.kinds[1]] == "mark"
    assert np.argwhere(truth.looks).tolist() == [[0, LOOKS.index("night")]]


def test_a_swapped_or_mirrored_pair_gets_targets_to_match(monkeypatch):
    class Features:
        def read(self, digests):
            rows = np.zeros((1, 36, 18, 1 + 4 * CUES), np.float16)
            rows[0, 18, 0, 0] = 1  # The after picture's first cell, where the addition is.
            return rows

    monkeypatch.setattr("medic_jax.photos.examples.read_pair", lambda example: example)
    (batch,) = Batches({"one": shifted_pair()}, Features(), 32, seed=0)(range(1))
    seen = set()
    for row, (_, side, _, column) in enumerate(np.argwhere(batch.inputs[..., 0])):
        regions, sides, types, _, looks = (np.asarray(x[row]) for x in batch.targets)
        assert regions[0, 35 * bool(column)] == 1
        assert sides[0, 35 * bool(column), side]
        assert PHOTOS.changes[types[1]] == ("drop", "add")[side]
        assert looks[1 - side].any()
        seen.add((side, column))
    assert len(seen) == 4


def seen(*patches):
    """Maps with square patches, each given by its corner, type, picture and look."""
    maps = Maps(np.full((20, 20), -9.0), *(np.zeros((20, 20, n)) for n in (6, len(KINDS), 2)), None)
    features = np.zeros((2, 10, 10, 2))
    for at, kind, side, look in patches:
        window = np.s_[at : at + 2, at : at + 2]
        maps.change[window], maps.types[*window, PHOTOS.changes.index(kind)] = 9, 9
        maps.sides[window] = np.where(np.arange(2) == side, 9, -9)
        features[side, at // 2, at // 2, look] = 1
    return Seen(maps, features)


def test_each_move_is_joined_to_the_end_that_looks_like_it():
    patches = (0, "move", 0, 0), (4, "move", 0, 1), (10, "move", 1, 1), (16, "move", 1, 0)
    changes = find_changes(seen(*patches), 1)
    corners = sorted([round(20 * box[0]) for box in x.boxes] for x in changes)
    assert corners == [[0, 16], [4, 10]]
    assert {x.type for x in changes} == {"move"}


def test_half_a_move_is_an_arrival_and_other_changes_stay_apart():
    changes = find_changes(seen((0, "move", 1, 0), (6, "color", 1, 0), (12, "color", 1, 0)), 1)
    assert sorted(x.type for x in changes) == ["add", "color", "color"]
    assert all(sum(x.types.values()) == pytest.approx(1) for x in changes)


@pytest.mark.parametrize("shape", [(1, 1), (1, 5000), (480, 640), (3000, 200)])
def test_any_picture_gets_a_grid_of_about_the_same_area(shape):
    rows, columns = np.divide(whole_cells(shape, 400), inputs.CELL)
    assert 360 < rows * columns < 440
    assert (rows > columns) == (shape[0] > shape[1])


@pytest.mark.parametrize(
    ("move", "conditions"),
    [
        (lambda x: np.roll(x, 5, 1), ()),
        (lambda x: x[40:, 90:], ("viewpoint",)),
        (np.rot90, ("rotated",)),
        (np.fliplr, ("mirrored",)),
    ],
)
def test_a_large_move_of_the_camera_is_undone_and_named(move, conditions):
    after = picture(1, (300, 240))
    pair = align(np.ascontiguousarray(move(after)), after, features=None)
    assert pair.conditions == conditions
    assert np.median(cv2.absdiff(*pair.images)[pair.covered]) < 4
