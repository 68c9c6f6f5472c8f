"""The committed tiny models, and images to give them."""

import numpy as np

from tests.support.paths import FIXTURES

FORMATS = sorted((FIXTURES / "models").iterdir())
LATEST = FORMATS[-1]
RUN, EXPORT = LATEST / "run", LATEST / "export"
PAIR = LATEST / "before.png", LATEST / "after.png"


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (32, 48, 3), np.uint8)
