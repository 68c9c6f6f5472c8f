"""Measuring what a changed patch touches."""

import numpy as np
import pytest

from medic_jax.photos.corrections.outline import measure

BOX = (0.3, 0.3, 0.7, 0.7)
CUTS = {"gap": np.s_[20:44, 29:35], "notch": np.s_[20:30, 29:35], "hole": np.s_[29:35, 29:35]}


def contacts(name, turns=0):
    old = np.full((64, 64, 3), 255, np.uint8)
    old[22:42] = 0
    new = old.copy()
    new[CUTS[name]] = 255
    box, keys = measure(*(np.rot90(x, turns).copy() for x in (old, new)), BOX)
    return box, keys["contacts"]


@pytest.mark.parametrize("name", CUTS)
def test_a_cut_is_nearest_to_itself_turned(name):
    others = {other: contacts(other)[1] for other in CUTS}
    for turns in (1, 2, 3):
        apart = {x: np.linalg.norm(contacts(name, turns)[1] - y) for x, y in others.items()}
        assert apart.pop(name) < 0.05
        assert min(apart.values()) > 1


def test_the_box_is_that_of_the_pixels_that_differ():
    np.testing.assert_allclose(np.multiply(contacts("hole")[0], 64), (29, 29, 35, 35))


@pytest.mark.parametrize("shape", [(1, 1), (2, 900), (900, 3)])
def test_equal_or_thin_pictures_give_finite_measures(shape):
    picture = np.zeros((*shape, 3), np.uint8)
    assert all(np.isfinite(x).all() for x in measure(picture, picture, (0, 0, 1, 1))[1].values())
