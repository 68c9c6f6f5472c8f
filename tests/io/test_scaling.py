import io

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medic_jax.errors import UserError
from medic_jax.io.images import encode_png, is_ordinary
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import Named
from tests.support.tiffs import picture, tiff, twelve_bits

RGB = picture()


def load(*sources, **scaling):
    return [np.asarray(image) for image in Scaling(**scaling).load(*sources)]


@given(
    st.sampled_from([("f4", 1), ("f4", 15.9), ("f4", 255), ("i2", 3000), ("f8", 1e-6)]),
    st.integers(-32768, 32767),
    st.sampled_from([0, -0.5, 9]),
)
def test_one_pixel_neither_changes_the_others_nor_dims_them(number, outlier, offset):
    before = ((RGB / 255 + offset) * number[1]).astype(number[0])
    after = before.copy()
    after[0, 0] = outlier
    old, new = load(tiff(before), tiff(after))
    np.testing.assert_array_equal(old[1:], new[1:])
    np.testing.assert_allclose(old, RGB.astype(int), atol=1)


def test_highlights_set_the_range_and_hot_pixels_do_not():
    values = twelve_bits(RGB) * 2 // 3
    values[0, :2], values[1, :2] = 3060, 60_000
    np.testing.assert_allclose(load(values)[0][2:], RGB[2:] * (2 / 3), atol=0.5)


def test_a_pair_keeps_its_difference_in_brightness():
    old, new = load(twelve_bits(RGB), twelve_bits(RGB) // 3)
    np.testing.assert_array_equal(old, RGB)
    np.testing.assert_allclose(new, RGB / 3, atol=0.5)


@pytest.mark.parametrize("values", [RGB, RGB[..., 0]], ids=["colour", "grey"])
@pytest.mark.parametrize(
    "encode", [imagecodecs.png_encode, lambda x: imagecodecs.jpeg2k_encode(x, reversible=True)]
)
def test_12_bits_in_other_formats_are_not_dark(encode, values):
    data = bytes(encode(twelve_bits(values)))
    assert not is_ordinary(data)
    np.testing.assert_array_equal(load(data)[0], load(values)[0])


def test_a_picture_that_fills_its_type_is_not_stretched():
    dim = RGB // 2 + 30
    for values in (dim * np.uint16(257), dim / 255, dim.astype(np.float32)):
        np.testing.assert_array_equal(load(values)[0], dim)


def test_8_bit_pictures_keep_their_pixels_whatever_the_range_or_the_other_image():
    dark = RGB // 8
    for source in (encode_png(dark), tiff(dark), dark, Image.fromarray(dark)):
        for limits in ((), (0, 3000)):
            loaded = load(source, twelve_bits(RGB), value_range=limits)
            np.testing.assert_array_equal(loaded[0], dark)


def test_a_range_clips_and_one_band_is_grey():
    values = np.zeros((1, 4, 2), np.int16)
    values[..., 1] = -500, -100, 0, 900
    (pixels,) = load(tiff(values), bands=(2,), value_range=(-100, 400))
    assert pixels[0].tolist() == [[level] * 3 for level in (0, 0, 51, 255)]


def test_bands_are_chosen_from_an_array():
    (pixels,) = load(twelve_bits(np.dstack([picture(1), RGB])), bands=(4, 5, 6))
    np.testing.assert_array_equal(pixels, RGB)


def test_an_image_that_comes_out_blank_is_named_once(caplog):
    scaling = Scaling(value_range=(0, 3000))
    scaling.load(twelve_bits(RGB))
    assert not caplog.text
    scaling.load(Named(RGB / 255, "a.tif"), Named(RGB / 255, "b.tif"))
    assert [message[:21] for message in caplog.messages] == ["a.tif is almost blank"]


@pytest.mark.parametrize(
    "choice",
    [
        *({"bands": x} for x in ((1, 2), (0, 1, 2), (1.5,), "432", 4)),
        *({"value_range": x} for x in ((5,), (9, 1), (1, 1), (0, np.inf), (np.nan, 1), "01", 9)),
    ],
)
def test_a_bad_choice_is_refused(choice):
    with pytest.raises(UserError, match=f"{next(iter(choice))} must be"):
        Scaling().override(**choice)


def test_a_missing_band_is_refused():
    with pytest.raises(UserError, match=r"has 3 bands, so it has no band 4.*--bands"):
        load(tiff(RGB), bands=(4, 3, 2))


def test_a_model_that_stores_no_scaling_sees_what_it_saw(caplog):
    legacy, values, buffer = (
        Scaling.from_json(None),
        np.array([[0, 1285, 3084]], "u2"),
        io.BytesIO(),
    )
    Image.fromarray(values).save(buffer, "PNG")
    for source in (values, buffer.getvalue(), tiff(values)):
        assert np.asarray(legacy.load(source)[0])[0, :, 0].tolist() == [0, 5, 12]
    assert "--value_range=auto" in caplog.text
    assert np.asarray(legacy.override(value_range="auto").load(values)[0]).max() == 255
    np.testing.assert_array_equal(legacy.load(tiff(twelve_bits(RGB)))[0], RGB)  # It refused these.
