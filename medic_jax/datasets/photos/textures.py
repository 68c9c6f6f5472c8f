"""Random numbers, colours and patterns. Images are float32, from 0 to 1."""

import cv2
import numpy as np
from numpy.random import Generator

SIZE = 252  # The side of a generated picture, in pixels.
LUMA = np.array([0.3, 0.59, 0.11], np.float32)


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def direction(angle: float) -> np.ndarray:
    return np.array([np.cos(angle), np.sin(angle)])


def blur(image: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(image, (0, 0), sigma)


def mix(image: np.ndarray, other: np.ndarray | float, share: np.ndarray) -> np.ndarray:
    """Blends `other` into an image, by each pixel's `share` [H, W]."""
    return (image + (other - image) * share[..., None]).astype(np.float32)


def color(rng: Generator, saturation: float = 1.0) -> np.ndarray:
    hsv = rng.uniform((0, 0, 0.1), (360, saturation, 1)).astype(np.float32)
    return cv2.cvtColor(hsv[None, None], cv2.COLOR_HSV2RGB)[0, 0]


def other_color(rng: Generator, old: np.ndarray) -> np.ndarray:
    """A colour that nobody would take for `old` in another light."""
    while True:
        new = color(rng)
        hue_gap = np.linalg.norm((new - new.mean()) - (old - old.mean()))
        if hue_gap > 0.25 or abs(new.mean() - old.mean()) > 0.5:
            return new


def noise(rng: Generator, grain: float, shape: tuple[int, ...] = (SIZE, SIZE)) -> np.ndarray:
    """Smooth noise with a standard deviation near 1, whose blobs are `grain` pixels wide."""
    coarse = rng.standard_normal([int(side / grain) + 2 for side in shape[:2]], np.float32)
    return cv2.resize(coarse, (shape[1], shape[0]), interpolation=cv2.INTER_CUBIC)


def clouds(rng: Generator, grain: float, shape: tuple[int, ...] = (SIZE, SIZE)) -> np.ndarray:
    """Noise at three scales, of which `grain` is the largest."""
    return np.sum([noise(rng, max(grain / 3**n, 1), shape) * 0.8 * 0.6**n for n in range(3)], 0)


def half_plane(rng: Generator, shape: tuple[int, ...] = (SIZE, SIZE)) -> np.ndarray:
    """Each pixel's signed distance from a random line through the image."""
    across, down = direction(rng.uniform(0, 2 * np.pi))
    y, x = (np.arange(n, dtype=np.float32) - n * rng.uniform(0.25, 0.75) for n in shape[:2])
    return float(across) * x[None] + float(down) * y[:, None]


def pattern(rng: Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Stripes, checks, spots or grain [H, W], from -1 to 1."""
    period = log_uniform(rng, 3, max(min(shape[:2]) / 3, 5))
    first, second = (np.sin(half_plane(rng, shape) * 6.3 / period) for _ in range(2))
    match rng.integers(4):
        case 0:
            return np.tanh(3 * first)
        case 1:
            return np.tanh(4 * first * second)
        case 2:
            return np.tanh(4 * noise(rng, period / 2, shape) - 2)
    return np.tanh(clouds(rng, period, shape))


def surface(rng: Generator, shape: tuple[int, ...] = (SIZE, SIZE)) -> np.ndarray:
    """A wall, a floor or a cloth [H, W, 3], unevenly lit."""
    light = 1 + rng.uniform(0, 0.15) * noise(rng, 150, shape)
    light += log_uniform(rng, 0.005, 0.25) * pattern(rng, shape)
    return (light[..., None] * color(rng, 0.6)[None, None]).clip(0, 1)


def blob(rng: Generator, width: int, height: int) -> np.ndarray:
    """The alpha [height, width] of a random polygon or rounded shape."""
    corners = rng.choice([3, 4, 4, 5, 7, 12, 24])
    angles = (np.arange(corners) + 0.5) * 2 * np.pi / corners
    radii = 1 - rng.uniform(0, rng.choice([0, 0.2, 0.6]), corners)
    points = np.stack([np.cos(angles) * radii, np.sin(angles) * radii], -1)
    points = (points - points.min(0)) / np.ptp(points, axis=0) * (width - 1, height - 1)
    alpha = np.zeros((height, width), np.uint8)
    cv2.fillPoly(alpha, [(points * 16).astype(np.int32)], 255, cv2.LINE_AA, 4)
    return alpha.astype(np.float32) / 255
