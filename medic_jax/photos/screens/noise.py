"""Sets the thresholds for a pair of pages from how much their unchanged lines differ."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from medic_jax.photos.screens import boxes
from medic_jax.photos.screens.likeness import Likeness
from medic_jax.photos.screens.shifts import NUDGE

# Differences in shape, as `likeness` measures them. One letter in place of another gives about 0.3.
DIFFERENT, _OTHER_ICON, _NOISIEST = 0.21, 0.16, 0.16
_CLEAN, _REDRAWN, _ROUGH = 0.005, 0.03, 0.05
_MORE_INK, _OTHER_HUE = 0.16, 0.16


class Noise(NamedTuple):
    """What a change must exceed.

    Attributes:
        usual: The difference in shape of most lines. It is 0 if one renderer drew both pages.
        is_clean: Whether nearly all lines are the same pixel for pixel, so that even a comma shows.
        same: A line that differs by less is not read.
        different, other_icon: Above these, a line or an icon has changed however it is read.
        weight: The log of how much more ink the after page's renderer uses.
        more_ink, other_hue: The limits for `Likeness.ink`.
        tolerance: The factor that the user's sensitivity puts on the thresholds.
    """

    usual: float
    is_clean: bool
    same: float
    different: float
    other_icon: float
    weight: float
    more_ink: float
    other_hue: float
    tolerance: float

    @property
    def is_redrawn(self) -> bool:
        """Whether another renderer drew the after page, so that things may have drifted."""
        return self.usual > _REDRAWN

    @property
    def is_rough(self) -> bool:
        """Whether it also fitted the letters to the pixels in another way."""
        return self.usual > _ROUGH


def measure_noise(likenesses: Sequence[Likeness], tolerance: float) -> Noise:
    lines = [
        x.peak for x in likenesses if x.peak < 1.5 * DIFFERENT and boxes.is_oblong(x.match.box)
    ]
    usual, high = np.quantile([0, *lines], (0.7, 0.9), method="lower").tolist()
    is_nudged = sum(0 < abs(x.match.shift).max() <= NUDGE for x in likenesses) > 1
    is_clean = high < _CLEAN and not is_nudged
    high = high if is_clean else max(high, 0.04)
    usual = min(usual, _NOISIEST)
    different = tolerance * max(min(0.14 + high, DIFFERENT), 0.1 + 1.4 * usual)
    amounts = [x.ink[0] for x in likenesses]
    weight = float(np.median([0, 0, *map(np.median, amounts)]))
    inks = [x.ink for x in likenesses if boxes.is_oblong(x.match.box)]
    spreads = [(0, 0), *((abs(amount - weight).max(), hue.max()) for amount, hue in inks)]
    amount, hue = np.quantile(spreads, 0.75, 0, method="lower").tolist()
    return Noise(
        usual=usual,
        is_clean=is_clean,
        same=0.01 if is_clean else min(0.02 + high, max(0.11, 1.1 * usual)),
        different=different,
        other_icon=min(different, tolerance * _OTHER_ICON),
        weight=weight,
        more_ink=tolerance * max(_MORE_INK, 2 * usual, min(0.08 + 2 * amount, 2.5 * usual)),
        other_hue=tolerance * min(_OTHER_HUE + 3 * hue, 1.6 * _OTHER_HUE),
        tolerance=tolerance,
    )
