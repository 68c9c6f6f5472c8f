import dataclasses
import math

import jax.numpy as jnp
import numpy as np
import pytest

from medic_jax.datasets.synthetic import geometry
from medic_jax.datasets.synthetic.render import render, visibility
from medic_jax.datasets.synthetic.scene import COLORS, MAX_OBJECTS, SHAPES, Object
from medic_jax.datasets.synthetic.vectors import Vec
from medic_jax.datasets.synthetic.views import ASPECT, FOCAL_LENGTH, LAMP_POSITIONS, Camera, View

SIZE = (48, 64)  # As in the other synthetic tests, which then share one compilation.
CAMERA = Camera(azimuth=0, elevation=25, distance=8)  # On the x axis; y runs to the right.
BALL = Object("large", "red", "rubber", "sphere")


def draw(*scene, camera=CAMERA, lamps=LAMP_POSITIONS):
    return render(scene, View(camera, lamps), SIZE).astype(int)


def pixel_of(item):
    right, up = CAMERA.project(item)
    return (1 - up * ASPECT) / 2 * SIZE[0] - 0.5, (1 + right) / 2 * SIZE[1] - 0.5


def redness(picture):
    return picture[..., 0] - picture[..., 2]


@pytest.mark.parametrize(
    ("shape", "expected"),
    [
        # Rays along -x, at y = 0, 0.42 and 0.8, meet a solid turned by 45 degrees.
        ("sphere", [5 - 0.7, 5 - 0.56, geometry.FAR]),
        ("cylinder", [5 - 0.7, 5 - 0.56, geometry.FAR]),
        ("cube", [5 - 0.7 * math.sqrt(2) + y for y in (0, 0.42, 0.8)]),
    ],
)
def test_distances_match_the_geometry(shape, expected):
    solids = geometry.pack((dataclasses.replace(BALL, shape=shape, angle=math.pi / 4),))
    origin = Vec(5.0, np.array([0, 0.42, 0.8]), 0.7)
    distance, slot = geometry.trace(solids, origin, Vec(-1.0, 0.0, jnp.zeros(3)))
    np.testing.assert_allclose(distance, expected, rtol=1e-5)
    np.testing.assert_array_equal(slot == geometry.NO_OBJECT, np.equal(expected, geometry.FAR))


@pytest.mark.parametrize("size", ["small", "large"])
def test_a_ball_has_the_place_and_area_that_perspective_gives_it(size):
    ball = dataclasses.replace(BALL, size=size, x=0.5, y=1.0)
    mask = redness(draw(ball)) > 35
    np.testing.assert_allclose(np.argwhere(mask).mean(axis=0), pixel_of(ball), atol=0.6)
    distance = math.dist(CAMERA.frame[0], (ball.x, ball.y, ball.half_width))
    area = math.pi * (FOCAL_LENGTH * ball.half_width / distance) ** 2
    assert mask.mean() == pytest.approx(area / (4 / ASPECT), rel=0.15)


@pytest.mark.parametrize("material", ["rubber", "metal"])
@pytest.mark.parametrize("shape", SHAPES)
def test_every_colour_is_nearest_to_its_own_name(shape, material):
    palette = np.log(list(COLORS.values()))
    palette -= palette.mean(axis=1, keepdims=True)
    for index, color in enumerate(COLORS):
        item = Object("large", color, material, shape)
        row, column = np.round(pixel_of(item)).astype(int)
        seen = 2.2 * np.log(draw(item)[row + 1, column])
        assert np.linalg.norm(palette - (seen - seen.mean()), axis=1).argmin() == index


def test_metal_mirrors_its_neighbour_and_rubber_does_not():
    ball = dataclasses.replace(BALL, size="small", x=1.2, y=0.3)
    on_cube = redness(draw(Object("large", "red", "rubber", "cube"))) > 35
    on_cube &= np.abs(draw(ball) - draw(dataclasses.replace(ball, color="blue"))).max(-1) == 0

    def tinted_pixels(material):
        cube = Object("large", "gray", material, "cube")
        red, blue = (draw(cube, dataclasses.replace(ball, color=c)) for c in ("red", "blue"))
        return np.count_nonzero(redness(red - blue)[on_cube] > 20)

    assert tinted_pixels("rubber") == 0
    assert tinted_pixels("metal") > 5


def test_the_shadow_moves_against_the_lamps():
    def shadow_column(lamp_y):
        lamps = ((4.0, lamp_y, 5.0),) * 3
        picture = draw(BALL, lamps=lamps)
        darkening = np.where(redness(picture) > 15, 0, (draw(lamps=lamps) - picture)[..., 1])
        return np.average(np.arange(SIZE[1]), weights=darkening.sum(axis=0))

    assert shadow_column(lamp_y=-4.0) > shadow_column(lamp_y=0.0) + 2


def test_edges_are_anti_aliased():
    cube = Object("large", "red", "rubber", "cube")
    edge = redness(draw(cube))
    assert np.count_nonzero((edge > 15) & (edge < 45)) >= 10


def test_the_last_slot_is_drawn():
    crowd = [dataclasses.replace(BALL, x=20.0 + 2 * i) for i in range(MAX_OBJECTS - 1)]
    np.testing.assert_allclose(draw(*crowd, BALL), draw(BALL), atol=1)


def test_visibility_counts_hiding_and_cropping():
    low = Camera(azimuth=0, elevation=10, distance=8)
    wall = Object("large", "gray", "rubber", "cube", x=1.5)
    hidden = dataclasses.replace(BALL, size="small")
    outside = dataclasses.replace(BALL, y=-6.0)
    cropped = dataclasses.replace(BALL, y=(8 - 0.7 * math.sin(math.radians(10))) / FOCAL_LENGTH)
    shares = visibility((wall, hidden, outside, cropped), low)
    np.testing.assert_array_equal(shares[:3], [1, 0, 0])
    assert shares[3] == pytest.approx(0.5, abs=0.1)
