import io
import struct
import zlib

import numpy as np
import pillow_heif
import pytest
from PIL import ExifTags, Image, ImageOps

from medic_jax.errors import UserError
from medic_jax.io import images

RED, BLUE, WHITE = (200, 30, 40), (20, 60, 220), (255, 255, 255)


def two_colours():
    """Red on the left and blue on the right, 32 high and 48 wide."""
    pixels = np.full((32, 48, 3), RED, np.uint8)
    pixels[:, 24:] = BLUE
    return pixels


def noise():
    return np.random.default_rng(0).integers(0, 256, (64, 64, 3), np.uint8)


def saved(image, file_format, **options):
    buffer = io.BytesIO()
    if file_format == "HEIF":
        pillow_heif.from_pillow(image).save(buffer, **options)
    else:
        image.save(buffer, file_format, **options)
    return buffer.getvalue()


def loaded(source):
    image = images.load_image(source)
    assert image.mode == "RGB"
    return np.asarray(image)


def png_claiming(width, height):
    """A PNG file whose header promises far more pixels than it holds."""
    data = images.encode_png(two_colours())
    header = b"IHDR" + struct.pack(">II", width, height) + data[24:29]
    return data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:]


def test_every_kind_of_source_gives_the_same_pixels(tmp_path):
    path = tmp_path / "naïve picture.jpg"  # The content decides the format, not the suffix.
    path.write_bytes(images.encode_png(noise()))
    for source in (path, str(path), path.read_bytes(), Image.fromarray(noise()), noise()):
        np.testing.assert_array_equal(loaded(source), noise())


@pytest.mark.parametrize(
    ("file_format", "mode"),
    [
        *[(name, "RGB") for name in ("JPEG", "BMP", "PPM", "TIFF", "WEBP", "AVIF", "HEIF")],
        ("JPEG2000", "RGB"),
        ("PNG", "RGBA"),
        ("PNG", "P"),
        ("GIF", "P"),
        ("JPEG", "CMYK"),
        ("TIFF", "CMYK"),
    ],
)
def test_formats_and_modes_keep_their_colours(file_format, mode):
    image = Image.fromarray(two_colours()).convert(mode, palette=Image.Palette.ADAPTIVE)
    pixels = loaded(saved(image, file_format))
    assert pixels.shape == (32, 48, 3)
    np.testing.assert_allclose(pixels[16, [4, 44]], [RED, BLUE], atol=6)


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([(*RED, 255), (*RED, 0), (0, 0, 0, 128)], [RED, WHITE, (127, 127, 127)]),
        ([(9, 255), (9, 0)], [(9, 9, 9), WHITE]),
    ],
)
def test_alpha_is_composited_on_white(values, expected):
    pixels = np.array([values], np.uint8)
    for source in (pixels, saved(Image.fromarray(pixels), "PNG")):
        np.testing.assert_array_equal(loaded(source)[0], expected)


@pytest.mark.parametrize("file_format", ["PNG", "GIF"])
def test_a_transparent_palette_entry_becomes_white(file_format):
    image = Image.fromarray(two_colours()).quantize(2)
    data = saved(image, file_format, transparency=image.getpixel((0, 0)))
    np.testing.assert_array_equal(loaded(data)[0, [0, -1]], [WHITE, BLUE])


def test_an_animation_gives_its_first_frame():
    first, second = Image.new("RGB", (4, 4), RED), Image.new("RGB", (4, 4), BLUE)
    assert tuple(loaded(saved(first, "GIF", save_all=True, append_images=[second]))[0, 0]) == RED


@pytest.mark.parametrize(
    ("file_format", "dtype", "white"),
    [
        ("PNG", "u1", 255),
        ("PNG", "<u2", 65535),
        ("PPM", "<u2", 65535),
        ("TIFF", ">u2", 65535),
        ("TIFF", "i4", 65535),
        ("TIFF", "f4", 1),
        ("TIFF", "f4", 255),
    ],
)
def test_grey_of_any_depth_is_scaled_by_its_range(file_format, dtype, white):
    values = (np.array([[20, 100, 200]]) * white / 255).astype(dtype)
    for source in (values, values[..., None], saved(Image.fromarray(values), file_format)):
        np.testing.assert_array_equal(loaded(source)[0], [[20] * 3, [100] * 3, [200] * 3])


@pytest.mark.parametrize(
    ("values", "expected"),
    [
        ([False, True], [0, 255]),
        ([3, 200], [3, 200]),
        ([0.0, 0.0], [0, 0]),
        ([-1.0, -0.6, 1.0], [0, 51, 255]),
        ([0.4, 1.02], [100, 255]),
        ([1000.0, 5000.0], [51, 255]),
    ],
)
def test_unusual_ranges_are_neither_wrapped_nor_clipped(values, expected):
    assert loaded(np.array([values]))[0, :, 0].tolist() == expected


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF"])
def test_exif_rotation_is_applied_once(file_format):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # A quarter turn clockwise.
    data = saved(Image.fromarray(two_colours()), file_format, exif=exif.tobytes())
    for pixels in (loaded(data), loaded(images.load_image(data))):
        assert pixels.shape == (48, 32, 3)
        np.testing.assert_allclose(pixels[[4, 44], 16], [RED, BLUE], atol=6)


@pytest.mark.parametrize("orientation", range(10))
def test_every_orientation_is_read_as_pillow_reads_it(orientation):
    image = Image.fromarray(noise())
    image.getexif()[ExifTags.Base.Orientation] = orientation
    data = saved(image, "PNG", exif=image.getexif())
    expected = ImageOps.exif_transpose(Image.open(io.BytesIO(data)))
    np.testing.assert_array_equal(loaded(data), expected)


@pytest.mark.parametrize("file_format", ["JPEG", "PNG", "WEBP"])
def test_damaged_exif_does_not_cost_the_picture(file_format):
    data = saved(Image.fromarray(two_colours()), file_format, exif=b"Exif\0\0not a directory")
    assert loaded(data).shape == (32, 48, 3)


def test_the_callers_image_is_not_shared():
    original = Image.new("RGB", (2, 2), RED)
    images.load_image(original).putpixel((0, 0), BLUE)
    assert original.getpixel((0, 0)) == RED


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"\n<!DOCTYPE html><title>Sign in</title>", "is a web page"),
        (b"before,after\n", "is not an image"),
        (png_claiming(15_000, 11_000), "is 15,000 by 11,000 pixels, over the limit of 150 mega"),
        (png_claiming(90_000, 90_000), "is over the limit of 150 mega"),
    ],
    ids=["empty", "html", "text", "large", "huge"],
)
@pytest.mark.parametrize("read", [images.load_image, images.read_image_bytes])
@pytest.mark.filterwarnings("error")
def test_a_bad_file_is_named_with_its_cause(tmp_path, read, content, cause):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(UserError, match=rf"bad\.png {cause}"):
        read(tmp_path / "bad.png")


@pytest.mark.parametrize("file_format", ["PNG", "JPEG", "GIF", "TIFF", "WEBP", "HEIF"])
def test_a_truncated_file_is_refused(file_format):
    data = saved(Image.fromarray(noise()), file_format)
    with pytest.raises(UserError, match=r"^the upload is truncated"):
        images.load_image(data[: len(data) * 3 // 4], name="the upload")


def test_a_path_that_is_no_file_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"absent\.png does not exist"):
        images.load_image(tmp_path / "absent.png")
    with pytest.raises(UserError, match="is a folder"):
        images.load_image(tmp_path)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (np.zeros((3, 8, 8)), r"shape \(3, 8, 8\)"),
        (np.zeros((0, 8, 3)), "is empty"),
        (np.full((2, 2), np.nan), "NaN"),
        (None, "NoneType"),
    ],
)
def test_a_value_that_is_no_image_is_refused(source, cause):
    with pytest.raises(UserError, match=cause):
        images.load_image(source)


def test_read_image_bytes_does_not_recode(tmp_path):
    data = saved(Image.fromarray(noise()).convert("CMYK"), "JPEG")
    (tmp_path / "a.jpg").write_bytes(data)
    assert images.read_image_bytes(tmp_path / "a.jpg") == data


def test_load_pixels_resizes_bicubically_to_height_and_width():
    pixels = images.load_pixels(noise(), (20, 30))
    assert (pixels.shape, pixels.dtype) == ((20, 30, 3), np.uint8)
    expected = Image.fromarray(noise()).resize((30, 20), Image.Resampling.BICUBIC)
    np.testing.assert_array_equal(pixels, expected)
