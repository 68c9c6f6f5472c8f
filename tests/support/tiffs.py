"""A picture, and TIFF files that hold it."""

import io

import numpy as np
import tifffile


def picture(seed=0):
    """Noise from 0 to 255, with enough of both extremes for the percentiles to find them."""
    values = np.random.default_rng(seed).integers(-9, 265, (32, 48, 3))
    return values.clip(0, 255).astype(np.uint8)


def twelve_bits(pixels):
    return pixels.astype(np.uint16) * 12


def tiff(values, nodata=None, **options):
    """Saves (H, W) or (H, W, C) as GDAL does by default: grey, with the other bands as extras."""
    options = {"photometric": "minisblack", "metadata": None, **options}
    if values.ndim == 3 and options.setdefault("planarconfig", "contig") == "separate":
        values = np.moveaxis(values, 2, 0)
    if nodata is not None:
        options["extratags"] = [(42113, "s", 0, str(nodata))]
    buffer = io.BytesIO()
    tifffile.imwrite(buffer, values, **options)
    return buffer.getvalue()
