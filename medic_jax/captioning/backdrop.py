"""Chooses the colour that stands for transparency, so that it hides no difference."""

import itertools
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

from medic_jax.io.colors import Color

_BINS = 8  # Of each channel.
_LEAST_ALPHA = 8
_NEAR = 64  # A colour whose channels are all this close to the backdrop's is hard to see on it.
_CANDIDATES = np.array(list(itertools.product((0, 128, 255), repeat=3)))  # White is the last.


def choose_backdrop(layers: Sequence[Image.Image]) -> Color | None:
    """Returns None if white will do, or else a colour that is far from those in the pictures."""
    if not any(
        x.mode.endswith("A") and x.getchannel("A").getextrema() != (255, 255) for x in layers
    ):
        return None
    alphas = [np.asarray(x.convert("RGBA").getchannel("A")) for x in layers]
    # Only where one picture is more opaque than the other does the backdrop affect the difference.
    is_pair = len(layers) == 2 and layers[0].size == layers[1].size
    excess = map(cv2.subtract, alphas, alphas[::-1]) if is_pair else alphas
    exposed = np.concatenate(list(map(_colors, layers, excess)))
    if _distances(exposed)[-1].min(initial=255) > _NEAR:
        return None
    visible = np.concatenate(list(map(_colors, layers, alphas)))
    crowding = [np.exp(-4 * _distances(x) / _NEAR).sum(1) for x in (exposed, visible)]
    red, green, blue = _CANDIDATES[np.argmin((100 * crowding[0] + crowding[1])[:-1])].tolist()
    return red, green, blue


def _colors(layer: Image.Image, alpha: np.ndarray) -> np.ndarray:
    """The rough colours [N, 3] of the pixels that have some `alpha`."""
    pixels, mask = np.asarray(layer.convert("RGB")), (alpha >= _LEAST_ALPHA).view(np.uint8)
    counts = cv2.calcHist([pixels], [0, 1, 2], mask, [_BINS] * 3, [0, 256] * 3)
    return (np.argwhere(counts) + 0.5) * 256 / _BINS


def _distances(colors: np.ndarray) -> np.ndarray:
    return np.asarray(abs(_CANDIDATES[:, None] - colors).max(-1))
