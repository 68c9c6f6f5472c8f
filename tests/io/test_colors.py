"""Colour profiles and alpha."""

import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import Named
from tests.support.profiles import ADOBE_RGB, GREY_INK, LINEAR_GREY, SRGB, with_profile
from tests.support.tiffs import picture, tiff

TRUE = Scaling(true_colors=True)
GREEN_IN_ADOBE_RGB, GREEN = (100, 150, 80), (66, 151, 74)


def first_pixel(source, scaling=TRUE):
    return scaling.load(source)[0].getpixel((0, 0))


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [*[(x, "RGB") for x in ("PNG", "JPEG", "TIFF", "WEBP")], ("PNG", "P"), ("TIFF", "RGBA")],
)
def test_a_profile_is_applied_except_for_a_stored_run(file_format, mode):
    image = Image.new("RGB", (8, 8), GREEN_IN_ADOBE_RGB).convert(
        mode, palette=Image.Palette.ADAPTIVE
    )
    data = (
        with_profile(image, ADOBE_RGB, file_format, quality=100)
        if file_format != "TIFF"
        else with_profile(image, ADOBE_RGB, "TIFF")
    )
    for source in (data, Named(data, "", 2), Image.open(io.BytesIO(data))):
        assert first_pixel(source) == pytest.approx(GREEN, abs=3)
    for stored in (None, {}):
        read = first_pixel(data, Scaling.from_json(stored))
        assert read == pytest.approx(GREEN_IN_ADOBE_RGB, abs=2)


@pytest.mark.parametrize(
    ("mode", "color", "profile", "file_format", "grey"),
    [
        ("L", 55, LINEAR_GREY, "TIFF", 128),
        ("LA", (55, 128), LINEAR_GREY, "PNG", 191),
        ("CMYK", (255, 0, 0, 0), GREY_INK, "JPEG", 119),
        ("CMYK", (255, 0, 0, 0), GREY_INK, "TIFF", 119),
    ],
    ids=["grey", "grey with alpha", "CMYK JPEG", "CMYK TIFF"],
)
def test_grey_and_cmyk_profiles(mode, color, profile, file_format, grey):
    data = with_profile(Image.new(mode, (8, 8), color), profile, file_format)
    assert first_pixel(data) == pytest.approx((grey,) * 3, abs=2)


@pytest.mark.parametrize("profile", [SRGB, LINEAR_GREY, ADOBE_RGB[:200], b"?"], ids=range(4))
def test_srgb_and_a_useless_profile_leave_the_pixels(profile):
    (image,) = TRUE.load(with_profile(Image.fromarray(picture()), profile))
    np.testing.assert_array_equal(image, picture())


@given(st.integers(0, len(ADOBE_RGB) - 1), st.integers(0, 255))
def test_a_damaged_profile_never_costs_the_picture(position, byte):
    profile = bytearray(ADOBE_RGB)
    profile[position] = byte
    assert TRUE.load(with_profile(Image.new("RGB", (3, 2)), bytes(profile)))[0].size == (3, 2)


@pytest.mark.parametrize("alphas", [[0] * 4, [128] * 4, [255, 90, 40, 10]])
def test_a_tiffs_alpha_counts_though_few_pixels_are_opaque(alphas):
    values = np.array([[(0, 0, 0, alpha) for alpha in alphas]], np.uint8)
    (image,) = TRUE.load(tiff(values, photometric="rgb", extrasamples=["unassalpha"]))
    assert np.asarray(image)[0, :, 0].tolist() == [255 - alpha for alpha in alphas]
