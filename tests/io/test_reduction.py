"""Loading images at a fraction of their size."""

import io

import imagecodecs
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from medic_jax.io import images
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import Named
from tests.support.tiffs import picture, tiff, twelve_bits


def png(image):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    image.save(file := io.BytesIO(), "PNG", exif=exif)
    return file.getvalue()


def clear_palette(pixels):
    image = Image.fromarray(pixels).convert("P", dither=Image.Dither.NONE)
    image.info["transparency"] = image.getpixel((0, 0))
    return png(image)


FILES = {
    "1-bit": lambda x: png(Image.fromarray(x[..., 0] > 127)),
    "rgb": lambda x: png(Image.fromarray(x)),
    "rgba": lambda x: png(Image.fromarray(np.dstack([x, x[..., 0]]))),
    "palette": clear_palette,
    "grey16": lambda x: png(Image.fromarray(twelve_bits(x[..., 0]))),
    "rgb16": lambda x: bytes(imagecodecs.png_encode(twelve_bits(x))),
    "tiff": lambda x: tiff(twelve_bits(x), nodata=0, photometric="rgb"),
    "array": lambda x: x,
    "deep array": twelve_bits,
}


@pytest.mark.parametrize("legacy", [False, True])
@pytest.mark.parametrize("save", FILES.values(), ids=FILES)
def test_reducing_undoes_an_enlargement(save, legacy, monkeypatch):
    monkeypatch.setattr(images, "_STRIP_PIXELS", 1000)
    enlarged = np.pad(picture().repeat(3, 0).repeat(3, 1), ((0, 2), (0, 1), (0, 0)))
    scaling = Scaling(legacy=legacy)
    reduced, expected = scaling.load(Named(save(enlarged), "", 3), save(picture()))
    np.testing.assert_allclose(reduced, expected, atol=save is FILES["rgba"])


@given(st.integers(1, 9), st.integers(1, 9), st.integers(2, 4), st.sampled_from(list(FILES)))
def test_a_reduced_image_is_never_empty(height, width, factor, kind):
    source = FILES[kind](picture()[:height, :width].copy())
    full, reduced = Scaling().load(source, Named(source, "", factor))
    assert reduced.size == tuple(max(side // factor, 1) for side in full.size)


def test_thin_lines_of_an_ordinary_picture_are_averaged():
    stripes = np.tile([True, False], (4, 2))
    (reduced,) = Scaling().load(Named(png(Image.fromarray(stripes)), "", 2))
    assert reduced.getcolors() == [(4, (128, 128, 128))]
