import contextlib
import io

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medic_jax.errors import UserError
from medic_jax.io import images, sources
from medic_jax.io import tiff as tiff_module
from medic_jax.io.scaling import Scaling
from tests.support.tiffs import picture, tiff, twelve_bits

RGB = picture()
GREY = RGB[..., :1].repeat(3, 2)


def assert_reads_as(data, expected, **scaling):
    np.testing.assert_array_equal(Scaling(**scaling).load(data)[0], expected)


@given(
    number=st.sampled_from(
        [("u1", 1), ("u2", 257), ("u2", 12), ("i2", 40), ("u4", 10**6), ("i4", 1), ("i8", 7)]
    )
    | st.sampled_from([("f2", 1), ("f4", 1 / 255), ("f4", 1e-3), ("f8", 1e12), ("c8", 3)]),
    bands=st.sampled_from([1, 2, 3, 4, 13]),
    planarconfig=st.sampled_from(["contig", "separate"]),
    compression=st.sampled_from([None, "lzw", "deflate", "zstd", "packbits", "lzma"]),
    tile=st.sampled_from([None, (16, 32)]),
    byteorder=st.sampled_from("<>"),
    bigtiff=st.booleans(),
)
def test_any_number_type_band_count_and_layout_gives_the_picture(number, bands, **options):
    values = (np.dstack([RGB, *map(picture, range(1, 5))]) * float(number[1])).astype(number[0])
    if bands == 1:
        del options["planarconfig"]
    data = tiff(values[..., :bands] if bands > 1 else values[..., 0], **options)
    np.testing.assert_array_equal(images.load_image(data), RGB if bands >= 3 else GREY)


@pytest.mark.parametrize(
    "options",
    [
        {"compression": "lzw", "predictor": True},
        {"compression": "lerc"},
        {"compression": "jpeg2000", "compressionargs": {"reversible": True}},
        {"photometric": "rgb", "planarconfig": "separate"},
    ],
)
def test_other_encodings_give_the_picture(options):
    assert_reads_as(tiff(twelve_bits(RGB), **options), RGB)


@pytest.mark.parametrize("compression", ["raw", "tiff_lzw", "jpeg"])
@pytest.mark.parametrize("mode", ["L", "LA", "RGB", "RGBA", "CMYK", "YCbCr", "P", "1"])
def test_ordinary_8_bit_tiffs_keep_the_pixels_that_pillow_gives(mode, compression):
    if compression == "jpeg" and mode in ("P", "1"):
        return
    image, buffer = Image.fromarray(RGB // 4).convert(mode), io.BytesIO()
    if mode.endswith("A") and compression != "jpeg":
        image.putalpha(Image.fromarray(np.where(RGB[..., 0] > 60, 255, RGB[..., 1])))
    image.save(buffer, "TIFF", compression=compression)
    expected = images.load_legacy(buffer.getvalue(), "")
    assert_reads_as(buffer.getvalue(), expected, value_range=(0, 9))


@pytest.mark.parametrize("orientation", range(1, 9))
def test_the_orientation_tag_is_applied(orientation):
    tags = [(274, "H", 1, orientation)]
    expected = images.load_legacy(tiff(RGB, photometric="rgb", extratags=tags), "")
    assert_reads_as(tiff(twelve_bits(RGB), extratags=tags), expected)


def test_white_may_be_zero():
    assert_reads_as(tiff(~(RGB[..., 0] * np.uint16(257)), photometric="miniswhite"), GREY)


def test_infrared_tagged_as_alpha_is_a_band(caplog):
    infrared = picture(1)[..., 0]
    infrared[:20] = 0  # Most of the tile lies outside the scene.
    data = tiff(np.dstack([RGB, infrared]), photometric="rgb", extrasamples=["unassalpha"])
    assert_reads_as(data, RGB)
    assert "has 4 bands, and is read from the first three" in caplog.text
    assert_reads_as(data, np.dstack([infrared, RGB[..., :2]]), bands=(4, 1, 2))


def test_true_alpha_hides_its_pixels_from_the_stretch():
    values, expected = np.dstack([twelve_bits(RGB), np.full((32, 48), 65535, "u2")]), RGB.copy()
    values[:4], expected[:4] = (60_000, 60_000, 60_000, 0), 255
    assert_reads_as(tiff(values, photometric="rgb", extrasamples=["unassalpha"]), expected)


@pytest.mark.parametrize(
    ("dtype", "fill", "declared"),
    [
        ("i2", -9999, -9999),
        ("u2", 65535, 65535),
        ("f4", -9999.9, -9999.9),
        ("f4", np.nan, "nan"),
        ("f4", np.inf, None),
        ("f4", -3.4e38, None),
    ],
)
@pytest.mark.filterwarnings("error")
def test_nodata_is_black_and_left_out_of_the_range(dtype, fill, declared):
    values, expected = twelve_bits(RGB).astype(dtype), RGB.copy()
    values[:8], expected[:8] = fill, 0
    assert_reads_as(tiff(values, declared), expected)


def test_pages_are_bands_if_the_file_or_the_user_says_so():
    def saved(values, **options):
        buffer = io.BytesIO()
        tifffile.imwrite(buffer, values, photometric="minisblack", **options)
        return buffer.getvalue()

    bands = twelve_bits(np.dstack([RGB, picture(1)]))
    stack = np.moveaxis(bands, 2, 0)
    assert_reads_as(saved(stack), RGB)
    assert_reads_as(saved(bands), RGB)
    for kind in ("imagej", "ome"):
        film = np.stack([stack, 0 * stack])
        assert_reads_as(saved(film, metadata={"axes": "TCYX"}, **{kind: True}), RGB)
    assert_reads_as(saved(stack, metadata=None), GREY)
    assert_reads_as(saved(stack, metadata=None), RGB[..., ::-1], bands=(3, 2, 1))


def test_a_tiff_over_a_limit_is_refused(monkeypatch):
    monkeypatch.setattr(tiff_module, "MAX_DECODED_BYTES", 1000)
    with pytest.raises(UserError, match="only the bands that you need"):
        images.load_image(tiff(RGB))
    monkeypatch.setattr(sources, "MAX_PIXELS", 1000)
    with pytest.raises(UserError, match=r"48 by 32 pixels, over .* tiles"):
        images.load_image(tiff(RGB))


@given(st.sampled_from([None, "lzw", "deflate", "jpeg"]), st.floats(0.01, 0.98))
def test_a_truncated_tiff_is_refused(compression, share):
    data = tiff(RGB[..., 0], compression=compression, rowsperstrip=8)
    with pytest.raises(UserError, match="truncated or damaged"):
        images.load_image(data[: int(share * len(data))])


@given(st.integers(4, 220), st.integers(0, 255))
def test_a_damaged_header_gives_an_image_or_a_message(position, byte):
    data = bytearray(tiff(twelve_bits(RGB), 0, compression="lzw"))
    data[position] = byte
    with contextlib.suppress(UserError):
        assert images.load_image(bytes(data)).mode == "RGB"


SMOOTH = Image.fromarray(RGB[:3, :4]).resize((48, 32), Image.Resampling.BICUBIC)
YCBCR, CMYK = (np.asarray(SMOOTH.convert(mode)) for mode in ("YCbCr", "CMYK"))
BIG_ENDIAN = {"bigtiff": True, "byteorder": ">"}


@pytest.mark.parametrize(
    ("values", "photometric", "options"),
    [
        (np.uint16(SMOOTH) * 16, "rgb", {"compression": "jpeg", "bitspersample": 12}),
        (np.asarray(SMOOTH), "rgb", {"compression": "jpeg", **BIG_ENDIAN}),
        (YCBCR, "ycbcr", {"planarconfig": "separate"}),
        (np.uint16(YCBCR) * 257, "ycbcr", {}),
        (CMYK, "separated", BIG_ENDIAN),
        (np.float32(CMYK / 255), "separated", {}),
    ],
)
def test_colours_in_a_form_that_pillow_lacks(values, photometric, options):
    image = images.load_image(tiff(values, photometric=photometric, **options))
    assert np.abs(np.int16(image) - np.int16(SMOOTH)).mean() < 5


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (RGB[..., 0] > 99, {}),
        (RGB[..., 0] > 99, {"photometric": "miniswhite"}),
        (RGB[..., 0] >> 4, {"bitspersample": 4}),
        (RGB, {"photometric": "cielab"}),
    ],
)
def test_a_big_endian_bigtiff_reads_as_a_classic_one(values, options):
    expected = images.load_image(tiff(values, **options))
    assert_reads_as(tiff(values, **options, **BIG_ENDIAN), expected)


def test_an_unknown_compression_is_not_called_damage():
    with tifffile.TiffFile(buffer := io.BytesIO(tiff(RGB))) as file:
        file.pages.first.tags["Compression"].overwrite(tifffile.COMPRESSION.JBIG)
    with pytest.raises(UserError, match=r"cannot be read \(compression JBIG\)"):
        images.load_image(buffer.getvalue())
