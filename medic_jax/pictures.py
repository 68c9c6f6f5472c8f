"""A pair drawn with its heat maps."""

from collections.abc import Mapping

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from medic_jax.images import ImageSource, load_image

_SIDE, _GAP, _HEADING = 480, 8, 28
_TITLES = {"router": "evidence of change", "decoder": "the caption's attention"}


def draw_pair(
    before: ImageSource, after: ImageSource, heat_maps: Mapping[str, np.ndarray]
) -> Image.Image:
    """Two columns, with the plain images in the first row, and a further row for each map."""
    images = [load_image(before), load_image(after)]
    scale = _SIDE / max(images[0].size)
    width, height = (max(round(scale * side), _SIDE // 3) for side in images[0].size)
    images = [image.resize((width, height), Image.Resampling.BICUBIC) for image in images]
    rows = {"": images}
    for name, grid in heat_maps.items():
        rows[f": {_TITLES[name]}"] = [_overlay(image, grid) for image in images]

    pitch = _HEADING + height
    sheet = Image.new("RGB", (2 * width + 3 * _GAP, len(rows) * pitch + _GAP), "white")
    pen, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for row, (title, panels) in enumerate(rows.items()):
        for column, (side, panel) in enumerate(zip(("Before", "After"), panels, strict=True)):
            left = _GAP + column * (width + _GAP)
            pen.text((left, row * pitch + _GAP), side + title, "black", font)
            sheet.paste(panel, (left, row * pitch + _HEADING))
    return sheet


def _overlay(image: Image.Image, grid: np.ndarray) -> Image.Image:
    """In the report's colours: from clear, through red, to yellow."""
    smooth = Image.fromarray(grid.astype(np.float32)).resize(image.size, Image.Resampling.BILINEAR)
    heat = np.asarray(smooth).clip(0, 1)
    channels = [np.full_like(heat, 255), 70 + 160 * heat**2, 50 * heat, 200 * heat**0.8]
    glow = Image.fromarray(np.stack(channels, -1).astype(np.uint8))
    return Image.alpha_composite(image.convert("RGBA"), glow).convert("RGB")
