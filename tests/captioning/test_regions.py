"""Where a trained model says that its change is."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from benchmarks.photos.measures import is_placed
from medic_jax import Captioner
from medic_jax.captioning.drawing import draw_pair
from medic_jax.captioning.regions import Region, from_maps, in_pixels
from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.datasets.synthetic.render import render

SIZE = (160, 240)


@pytest.fixture(scope="module")
def pairs():
    return list(generate(0, "validation", 12, size=SIZE, viewpoint=0.1, objects=(2, 5)))


def test_the_renderers_box_bounds_the_objects_pixels(pairs):
    for change in (pair.changes[0] for pair in pairs if pair.changes[0].new):
        item = dataclasses.replace(change.new, color="red", material="rubber")
        pixels = render((item,), change.after.view, SIZE).astype(int)
        rows, columns = np.nonzero(pixels[..., 0] > 1.4 * pixels[..., 1])
        drawn = columns.min(), rows.min(), columns.max() + 1, rows.max() + 1
        assert in_pixels(change.box, SIZE[::-1]) == pytest.approx(drawn, abs=4)


def test_the_bundled_models_region_is_on_the_object_in_the_upright_image(resnet18, pairs, tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # The picture is stored on its side.
    for pair in pairs:
        turned = Image.fromarray(pair.after).resize((480, 320)).transpose(Image.Transpose.ROTATE_90)
        turned.save(tmp_path / f"{pair.id}.png", exif=exif)
    given = [(pair.before, tmp_path / f"{pair.id}.png") for pair in pairs]
    right = 0
    for pair, result in zip(
        pairs, Captioner.load("shapes").batch(given, batch_size=4), strict=True
    ):
        assert [region.type for region in result.regions] == [result.change_type] * result.changed
        if result.changed and (truth := pair.changes[0].box):
            right += is_placed(np.divide(result.regions[0].box, (480, 320) * 2), [truth])
    assert right >= 9  # Of ten changed pairs.


@pytest.mark.parametrize("removal", ["drop", "removed", "missing", "object_gone"])
def test_each_type_takes_its_own_peak_from_the_image_that_shows_it(removal):
    maps = np.zeros((2, 4, 6))
    maps[0, 3, 0], maps[1, 0, 5], maps[1, 2, 3] = 0.6, 1, 0.8
    regions = from_maps(maps, ["add", removal, "color"], (60, 40))
    centres = [np.reshape(region.box, (2, 2)).mean(0) for region in regions]
    np.testing.assert_allclose(centres, [(55, 5), (5, 35), (35, 25)], atol=1.5)


@given(
    st.lists(st.floats(0, 1), min_size=4, max_size=4), st.integers(1, 9999), st.integers(1, 9999)
)
def test_a_box_is_within_its_image_and_never_empty(shares, width, height):
    left, top, right, bottom = in_pixels(shares, (width, height))
    assert 0 <= left < right <= width
    assert 0 <= top < bottom <= height


def test_a_picture_has_the_box_and_each_images_own_map():
    black, left = np.zeros((32, 48, 3), np.uint8), np.array([[1.0, 0, 0]])
    region = Region((24, 16, 36, 24), 1, "add", "cat")
    sheet = np.asarray(draw_pair(black, black, {"router": left}, [region], (left, left[:, ::-1])))
    assert len(sheet) < 3 * 320
    assert (sheet[500, [20, 470, 510, 960], 0] > 99).tolist() == [True, False, False, True]
    assert tuple(sheet[28 + 200, 496 + 240 - 3]) == (0, 230, 118)
