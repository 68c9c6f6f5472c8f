import io

import numpy as np
import pytest
import tifffile
from PIL import Image

from medic_jax.errors import UserError
from medic_jax.io import images, pages
from medic_jax.io.rasters import TRANSPOSES, Raster
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import Named
from tests.support.pages import FORMATS, page, paged
from tests.support.tiffs import picture

SHADES = [10, 90, 170]


def greens(source, **options):
    found = pages.Pages(Named(source, "a.tif"), **options)
    return [Scaling().load(found[n + 1])[0].getpixel((0, 0))[1] for n in range(len(found))]


@pytest.mark.parametrize("file_format", FORMATS)
def test_every_page_is_read(file_format):
    data = paged(list(map(page, SHADES)), file_format)
    assert greens(data) == greens(Image.open(io.BytesIO(data))) == SHADES
    (moved := Image.open(io.BytesIO(data))).seek(1)
    assert greens(moved) == [90]


@pytest.mark.parametrize("file_format", ["TIFF", "GIF", "PNG"])
def test_a_closed_pil_image_gives_the_frame_that_it_loaded(file_format, tmp_path):
    (tmp_path / "a").write_bytes(paged(list(map(page, SHADES)), file_format))
    with Image.open(tmp_path / "a") as image:
        image.load()
    assert greens(image) == SHADES[:1]


def test_pages_may_differ_in_size_and_kind():
    mixed = [
        page(10),
        Image.new("1", (5, 5), 1),
        page(90).convert("CMYK"),
        Image.new("L", (9, 2), 7),
    ]
    assert greens(paged(mixed * 3)) == [10, 255, 90, 7] * 3


def test_a_jpegs_preview_is_no_page():
    assert greens(paged([page(10), page(200)], "MPO")) == [pytest.approx(10, abs=3)]


@pytest.mark.parametrize("metadata", [None, {}])
@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_thumbnail_an_overview_and_a_mask_are_no_pages(mode, metadata):
    options = {"photometric": "rgb" if mode == "RGB" else "separated", "metadata": metadata}
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for shade, kind in ((1, 1), (10, 0), (2, 1), (90, 2)):
            values = np.asarray(page(shade).convert(mode).reduce(1 + kind % 2))
            writer.write(values, subfiletype=kind, **options)
        writer.write(np.ones((32, 48), bool), subfiletype=4, photometric="mask", metadata=metadata)
    assert greens(file.getvalue()) == greens(Image.open(file)) == [10, 90]
    for image in (images.load_image(file.getvalue()), images.load_legacy(file.getvalue(), "")):
        np.testing.assert_array_equal(image, page(10))


@pytest.mark.parametrize("kind", ["imagej", "ome"])
def test_the_bands_of_each_time_step_are_one_page(kind):
    film = np.moveaxis([np.asarray(page(shade)) for shade in SHADES[:2]], 3, 1)
    options = {"photometric": "minisblack", "metadata": {"axes": "TCYX"}, kind: True}
    tifffile.imwrite(file := io.BytesIO(), film, **options)
    assert greens(file.getvalue()) == SHADES[:2]


def test_grey_pages_are_bands_only_if_bands_are_chosen():
    data = paged([Image.new("L", (8, 8), shade) for shade in SHADES])
    assert (greens(data), len(greens(data, keep_bands=True))) == (SHADES, 1)


@pytest.mark.parametrize("file_format", FORMATS)
@pytest.mark.parametrize(("limit", "most"), [("MAX_PAGES", 3), ("MAX_TOTAL_PIXELS", 3 * 48 * 32)])
def test_a_file_over_a_limit_is_refused(file_format, limit, most, monkeypatch):
    monkeypatch.setattr(pages, limit, most)
    assert greens(paged(list(map(page, SHADES)), file_format)) == SHADES
    with pytest.raises(UserError, match=r"a\.tif is over the limit of \S+ (page|frame)s"):
        pages.Pages(Named(paged(list(map(page, [*SHADES, 250])), file_format), "a.tif"))


@pytest.mark.parametrize("file_format", FORMATS)
def test_a_file_cut_short_does_not_pass_for_a_shorter_one(file_format):
    data = paged([Image.fromarray(picture(seed)) for seed in range(3)], file_format)
    with pytest.raises(UserError, match="truncated"):
        greens(data[: len(data) * 5 // 6])


@pytest.mark.parametrize("transpose", TRANSPOSES.values())
def test_values_are_turned_as_pictures_are(transpose):
    raster = Raster(picture(), transpose=transpose)
    np.testing.assert_array_equal(raster.upright(raster.values), raster.to_image((0, 1)))
