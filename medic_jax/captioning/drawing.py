"""Draws an image pair with its regions and heat maps."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from medic_jax.captioning.regions import Region, on_first_page
from medic_jax.captioning.result import Result
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import ImageSource

_SIDE, _GAP, _HEADING = 480, 8, 28
_TITLES = {"router": "evidence of change", "decoder": "the caption's attention"}
_BOX_COLOR = "#00e676"
_MAX_LABELS = 10  # More would hide the picture.


def draw_result(before: ImageSource, after: ImageSource, result: Result) -> Image.Image:
    """Draws a result. For `photos` it omits the `decoder` map, which only repeats the boxes."""
    heat_maps = (result.heat_maps or {}) if result.word_maps else {}
    return draw_pair(before, after, heat_maps, on_first_page(result.regions), result.image_maps)


def draw_pair(
    before: ImageSource,
    after: ImageSource,
    heat_maps: Mapping[str, np.ndarray],
    regions: Sequence[Region] = (),
    image_maps: Sequence[np.ndarray] | None = None,
) -> Image.Image:
    """Draws two columns, with the images and regions in the first row and the maps below.

    Each of `image_maps` is overlaid on its own image, and they replace the `router` heat map. A
    heat map belongs to the whole pair, so it is overlaid on a blend of the two images.
    """
    images = Scaling().load(before, after)
    size, scale = images[1].size, _SIDE / max(images[1].size)
    width, height = (max(round(scale * side), _SIDE // 3) for side in size)
    images = [image.resize((width, height), Image.Resampling.BICUBIC) for image in images]
    panels = {"Before": images[0], "After": draw_regions(images[1], regions, size)}
    if image_maps is not None:
        for side, image, grid in zip(("Before", "After"), images, image_maps, strict=True):
            panels[f"{side}: {_TITLES['router']}"] = overlay(image, grid)
    for name, grid in heat_maps.items():
        if name != "router" or image_maps is None:
            blend = Image.blend(images[0], images[1], 0.5)
            panels[f"Both: {_TITLES[name]}"] = overlay(blend, grid)

    row_height, rows = _HEADING + height, (len(panels) + 1) // 2
    sheet = Image.new("RGB", (2 * width + 3 * _GAP, rows * row_height + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for index, (title, panel) in enumerate(panels.items()):
        left, top = _GAP + index % 2 * (width + _GAP), index // 2 * row_height
        pen.text((left, top + _GAP), title, "black", font)
        sheet.paste(panel, (left, top + _HEADING))
    return sheet


def draw_regions(
    image: Image.Image, regions: Sequence[Region], size: tuple[int, int]
) -> Image.Image:
    """Draws labelled boxes on a copy of `image`. Their coordinates are for an image of `size`."""
    image = image.copy()
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(14)
    for rank, region in reversed(list(enumerate(regions))):
        corners = np.reshape(region.box, (2, 2)) * [np.divide(image.size, size)]
        left, top, right, bottom = corners.ravel().tolist()
        left, top = max(left - 3, 0), max(top - 3, 0)  # The line must not hide a tiny change.
        right, bottom = min(right + 2, image.width - 1), min(bottom + 2, image.height - 1)
        pen.rectangle((left, top, right, bottom), outline=_BOX_COLOR, width=2)
        label = ": ".join(dict.fromkeys(filter(None, (region.type, region.object))))
        if label and rank < _MAX_LABELS:
            length = pen.textlength(label, font) + 6
            x, y = max(min(left, image.width - length), 0), top - 18 if top >= 18 else bottom
            y = min(y, image.height - 18)
            pen.rectangle((x, y, x + length, y + 18), _BOX_COLOR)
            pen.text((x + 3, y), label, "black", font)
    return image


def veil(image: Image.Image, ignored: np.ndarray | None) -> Image.Image:
    """Greys out the ignored area, which is stretched over an image of another size."""
    if ignored is None:
        return image
    mask = Image.fromarray(ignored * np.uint8(200)).resize(image.size, Image.Resampling.NEAREST)
    return Image.composite(Image.new("RGB", image.size, "grey"), image, mask)


def overlay(image: Image.Image, grid: np.ndarray) -> Image.Image:
    """Overlays a heat map in the report's colours: from transparent, through red, to yellow."""
    smooth = Image.fromarray(grid.astype(np.float32)).resize(image.size, Image.Resampling.BILINEAR)
    heat = np.asarray(smooth).clip(0, 1)
    channels = [np.full_like(heat, 255), 70 + 160 * heat**2, 50 * heat, 200 * heat**0.8]
    glow = Image.fromarray(np.stack(channels, -1).astype(np.uint8))
    return Image.alpha_composite(image.convert("RGBA"), glow).convert("RGB")
