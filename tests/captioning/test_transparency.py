"""The backdrop and the colours that models are given, and which model the default chooses."""

import dataclasses

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medic_jax import Captioner
from medic_jax.captioning.backdrop import choose_backdrop
from medic_jax.captioning.trained import TrainedCaptioner
from medic_jax.io.colors import WHITE, on_backdrop
from medic_jax.io.images import load_image
from tests.support.pages import paged
from tests.support.profiles import ADOBE_RGB, with_profile
from tests.support.stored_models import EXPORT, PAIR

SOURCES = {
    "PIL": lambda x: x,
    "array": np.asarray,
    "floats": lambda x: np.asarray(x) / 255,
    "PNG": lambda x: paged([x], "PNG"),
    "grey": lambda x: paged([x.convert("LA")], "PNG"),
    "palette": lambda x: paged([x], "GIF"),
    "TIFF": lambda x: paged([x]),
}
COLORS = st.tuples(*[st.integers(0, 255)] * 3)


def logo(*colors, hidden=WHITE):
    image = Image.new("RGBA", (48, 32), (*hidden, 0))
    for index, color in enumerate(colors):
        image.paste(color, (8 * index, 0, 8 * index + 8, 8))
    return image


@pytest.mark.parametrize("save", SOURCES.values(), ids=SOURCES)
def test_white_on_transparent_shows(spotter, save):
    pair = save(logo("white", hidden=(0, 0, 0))), save(logo("white", "white"))
    assert [x.box for x in spotter.captioner(*pair).regions] == [(8, 0, 16, 8)]
    ((pictures, _),) = spotter.calls
    assert (pictures.backdrop or WHITE) == pictures.after.getpixel((40, 20))
    assert spotter.captioner.read_pair(*pair) == pictures[:2]


@pytest.mark.parametrize("save", SOURCES.values(), ids=SOURCES)
def test_colours_under_transparent_pixels_never_count(spotter, save):
    pair = (save(logo("white", hidden=x)) for x in (WHITE, (9, 99, 0)))
    assert not spotter.captioner(*pair, sensitivity="strict").changed


def test_white_stays_where_it_hides_nothing():
    assert choose_backdrop([logo("white"), logo("white", "black")]) is None
    assert choose_backdrop([Image.new("RGBA", (n, n), "white") for n in (2, 3)]) is None
    assert choose_backdrop([logo("white"), logo("white").resize((96, 64))]) == (0, 0, 0)


@given(st.lists(COLORS, min_size=1, max_size=5))
def test_a_shape_of_any_colour_stands_out(colors):
    layers = [logo(), logo(*colors)]
    old, new = (np.asarray(on_backdrop(x, choose_backdrop(layers) or WHITE), int) for x in layers)
    assert abs(old - new)[0, : 8 * len(colors)].max(1).min() >= 48


def test_only_photos_is_given_the_backdrop_and_the_profile(spotter):
    pair = logo("white"), with_profile(logo((0, 150, 200)).rotate(180), ADOBE_RGB)
    for name, is_white, blue in ((EXPORT, True, 200), (None, False, 203), ("photos", False, 203)):
        _, after = Captioner.load(name).read_pair(*pair)
        assert (after.getpixel((0, 0)) == WHITE) == is_white
        assert after.getpixel((47, 31))[2] == pytest.approx(blue, abs=1)


def test_the_default_gives_shapes_no_pair_whose_change_it_cannot_see(spotter, monkeypatch):
    def all_familiar_and_unchanged(self, pairs, options):
        return [dataclasses.replace(x, changed=False) for x in self(pairs, options)]

    monkeypatch.setattr(TrainedCaptioner, "caption_familiar", all_familiar_and_unchanged)
    scene = load_image(PAIR[0])
    dotted, lit = scene.copy(), scene.point(lambda x: x + 9)
    dotted.putpixel((3, 3), (255, 255, 255))
    pairs = [(scene, x) for x in (scene, lit, scene.crop((0, 0, 48, 36)), dotted)]
    pairs += [(scene, dotted, (0, 0, 9, 9)), (logo(), logo("white"))]
    models = [x.model for x in Captioner.load().batch(pairs, batch_size=3)]
    assert models == ["photos", "shapes", "photos", "photos", "shapes", "photos"]
