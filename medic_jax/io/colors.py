"""Turns 8-bit pictures into RGB: applies their colour profiles and flattens their transparency."""

import functools
import io

import numpy as np
from PIL import Image, ImageChops, ImageCms

Color = tuple[int, int, int]

WHITE = 255, 255, 255


def plain(image: Image.Image) -> Image.Image:
    """Copies an image as grey, RGB or CMYK, with any alpha, and with no metadata but its profile.

    Without EXIF data, the copy is not rotated again if it is reloaded.
    """
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    mode = "CMYK" if image.mode == "CMYK" else mode + "A" * image.has_transparency_data
    copy = image.convert(mode)
    copy.info = {"icc_profile": image.info.get("icc_profile")}
    return copy


def in_srgb(image: Image.Image) -> Image.Image:
    """Applies a plain image's colour profile, and keeps its alpha."""
    if not (transform := _transform(image.info.get("icc_profile"), image.mode.removesuffix("A"))):
        return image
    has_alpha = image.mode.endswith("A")
    converted = transform.apply(image.convert(image.mode[:-1]) if has_alpha else image)
    if has_alpha:
        converted.putalpha(image.getchannel("A"))
    return converted


def changes_colors(profile: object) -> bool:
    return any(_transform(profile, mode) for mode in ("RGB", "L", "CMYK"))


def on_backdrop(image: Image.Image, color: Color = WHITE) -> Image.Image:
    """Returns RGB without metadata. An image that is RGB already is not copied."""
    if image.mode.endswith("A"):
        layer = image if image.mode == "RGBA" else image.convert("RGBA")
        image = Image.new("RGB", layer.size, color)
        image.paste(layer, mask=layer)
    elif image.mode != "RGB":
        image = image.convert("RGB")
    image.info = {}
    return image


@functools.lru_cache(maxsize=16)
def _transform(profile: object, mode: str) -> ImageCms.ImageCmsTransform | None:
    """It is None for a profile that is absent, damaged, for another mode, or as good as sRGB."""
    if not (profile and isinstance(profile, bytes)):
        return None
    trial = Image.frombytes(mode, (64, 64), np.random.default_rng(0).bytes(4 * 64 * 64))
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ValueError, ImageCms.PyCMSError):
        return None
    effect = ImageChops.difference(transform.apply(trial), trial.convert("RGB"))
    return transform if np.asarray(effect).max() > 1 else None
