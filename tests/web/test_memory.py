import io

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from medic_jax.io.pages import Pages
from medic_jax.io.sources import Named
from medic_jax.main import parse
from medic_jax.web import memory, server, uploads
from tests.support.cli import refusal
from tests.support.forms import png_header
from tests.support.pages import paged

MEMORY_BYTES = 1_400 * 10**6  # What the defaults leave for captioning.
KINDS = [(1, 0), (8, 0), (8, 2), (8, 6), (16, 0), (16, 2), (16, 6)]  # Bits and colour type.


def plan(*files):
    return memory.plan(files, MEMORY_BYTES)


def test_the_defaults_leave_room_for_eight_uploads():
    flags = parse(["serve"])
    upload, total = flags.upload_megabytes * 10**6, flags.memory_megabytes * 10**6
    assert total == server.MEMORY_BYTES == MEMORY_BYTES + uploads.room(upload, total)
    assert uploads.room(upload, total) == 8 * upload


def test_an_upload_must_fit_in_the_memory():
    assert "--memory_megabytes=2000" in refusal("serve", "--upload_megabytes=1000")


def test_a_phones_largest_photographs_are_not_reduced():
    Image.new("RGB", (8192, 6144)).save(file := io.BytesIO(), "JPEG")
    photo = file.getvalue() + bytes(15 * 10**6)
    assert plan(photo, photo).reductions == (1, 1)


def test_a_long_screenshot_is_given_the_memory_to_be_compared_whole():
    screen = png_header(1440, 20_000)
    reductions, peak = plan(screen, screen)
    assert reductions == (1, 1)
    assert peak > (2 * 7 + 24) * 1440 * 20_000  # Two images, their arrays, and the masks.


@pytest.mark.parametrize("kind", KINDS)
def test_100_megapixels_are_reduced_to_fit_and_a_smaller_partner_is_not(kind):
    huge = png_header(10_000, 10_000, *kind)
    reductions, peak = plan(huge, huge)
    assert reductions[0] == reductions[1] > 1
    assert peak <= MEMORY_BYTES
    assert plan(png_header(4000, 3000), huge).reductions[0] == 1


@given(st.integers(1, 12_000), st.integers(1, 12_000), st.sampled_from(KINDS))
def test_the_peak_covers_the_decoded_pixels(width, height, kind):
    (factor, _), peak = plan(*[png_header(width, height, *kind)] * 2)
    assert peak > width * height * (kind[0] // 8) * {0: 1, 2: 3, 6: 4}[kind[1]]
    assert peak > 2 * 4 * (width // factor) * (height // factor)


def test_a_strict_comparison_is_never_reduced():
    huge = [png_header(10_000, 10_000)] * 2
    reductions, peak = memory.plan(huge, MEMORY_BYTES, is_strict=True)
    assert reductions == (1, 1)
    assert peak > MEMORY_BYTES


def test_the_largest_page_sets_the_memory():
    small, large = Image.new("1", (8, 8)), Image.new("1", (10_000, 10_000))
    assert plan(paged([small, large], "TIFF", compression="group4")).reductions[0] > 1


def test_a_picture_that_is_one_long_line_does_not_fit():
    assert plan(png_header(10**8, 1, 1, 0)).peak > MEMORY_BYTES


def test_the_pages_of_a_tiff_count_only_if_they_are_read_as_bands():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for _ in range(20):
            writer.write(np.zeros((1000, 1000), np.uint16), compression="zlib", metadata=None)
    first, every = (Pages(Named(file.getvalue(), ""), keep_bands=x).header for x in (False, True))
    assert first == ("TIFF", 1000, 1000, 4, 4 * 10**6)
    assert every == ("TIFF", 1000, 1000, 8, 40 * 10**6)


@given(st.sampled_from([b"", b"II*\0", b"\xff\xd8\xff", b"\x89PNG\r\n\x1a\n"]), st.binary())
def test_a_damaged_file_is_left_for_the_decoder_to_refuse(start, rest):
    assert plan(start + rest).peak <= MEMORY_BYTES
