"""Turns an aligned pair into the network's input: frozen features, and cues from the pixels.

The cues are measures, not decisions. They give the network the fine detail and the exact colours
that a ViT's patches lose.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from medic_jax.models.locator import CUES

VERSION = 1  # Part of the feature cache's key. Raise it whenever the inputs change.
CELL, SUBCELL = 14, 7  # In pixels.

_OVEREXPOSED = 250


class Measured(NamedTuple):
    """A pair whose sides are whole cells, before the frozen network has seen it."""

    pictures: np.ndarray  # uint8 [2, H, W, 3]
    cues: np.ndarray  # float16 [2, h, w, 4 * CUES]


def measure(old: np.ndarray, new: np.ndarray, covered: np.ndarray) -> Measured:
    """Takes two uint8 pictures in one frame, and the mask of where `old` really has pixels.

    The rest of `old` is filled in from `new`, so that what only one camera saw is no change.
    """
    if not covered.all():
        old = np.where(covered[..., None], old, match_exposure(new, old, covered))
    matched = match_exposure(old, new, covered)
    labs = [_lab(x) for x in (np.where(covered[..., None], matched, new), new)]
    contrasts = [_contrast(lab[..., 0]) for lab in labs]
    shared = _shared_cues(labs, contrasts, covered)
    sides = [
        [*shared, *_own_cues(picture), *_side_cues(labs[side], labs[1 - side], contrasts[side][1])]
        for side, picture in enumerate((old, new))
    ]
    cues = np.array(sides, np.float16).transpose(0, 2, 3, 1)
    _, rows, columns, _ = cues.shape
    cues = cues.reshape(2, rows // 2, 2, columns // 2, 2, CUES).swapaxes(2, 3)
    return Measured(np.stack([old, new]), cues.reshape(2, rows // 2, columns // 2, -1))


def mirrored(inputs: Any) -> Any:
    """Flips an input from left to right. The frozen features move, but stay as they are."""
    flipped, xp = inputs[..., ::-1, :], inputs.__array_namespace__()
    cues = flipped[..., -4 * CUES :]
    cues = cues.reshape(*cues.shape[:-1], 2, 2, CUES)[..., ::-1, :].reshape(cues.shape)
    return xp.concat([flipped[..., : -4 * CUES], cues], axis=-1)


def subcell_means(pixels: np.ndarray) -> np.ndarray:
    size = pixels.shape[1] // SUBCELL, pixels.shape[0] // SUBCELL
    return cv2.resize(pixels.astype(np.float32), size, interpolation=cv2.INTER_AREA)


def excess(own: np.ndarray, other: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """How far each value lies above, and below, all those of `other` within `radius` pixels."""
    kernel = np.ones((2 * radius + 1,) * 2, np.uint8)
    return cv2.subtract(own, cv2.dilate(other, kernel)), cv2.subtract(cv2.erode(other, kernel), own)


def match_exposure(old: np.ndarray, new: np.ndarray, covered: np.ndarray) -> np.ndarray:
    """Returns `old` with the exposure and white balance of `new`.

    Each channel gets a quadratic curve, from a robust fit that changed pixels barely affect.
    Overexposed pixels of `old` may be brighter than recorded, so they are raised to match `new`.
    """
    step = max(max(covered.shape) // 48, 1)
    size = max(covered.shape[1] // step, 1), max(covered.shape[0] // step, 1)
    seen = cv2.resize(covered.astype(np.uint8), size, interpolation=cv2.INTER_NEAREST) > 0
    x, y = (cv2.resize(x, size, interpolation=cv2.INTER_AREA)[seen].T / 255 for x in (old, new))
    if not seen.any():
        return old
    powers, weights = np.stack([np.ones_like(x), x, x * x], -1), np.ones(x.shape[1])
    usable = (x > _OVEREXPOSED / 255) == (y > _OVEREXPOSED / 255)
    ridge = np.diag([1e-3, 1e-6, 1e-3])  # Pulls an underdetermined curve towards a plain gain.
    for _ in range(6):
        weighted = powers.mT * (usable * weights[None] / weights.sum())[:, None]
        curves = np.linalg.solve(weighted @ powers + ridge, weighted @ (y - x)[..., None])
        errors = np.linalg.norm(x + (powers @ curves)[..., 0] - y, axis=0)
        weights = (1 + (errors / (2 * np.median(errors) + 0.005)) ** 2) ** -2
    levels = np.linspace(0, 1, 256)[:, None]
    table = levels + levels ** [[0, 1, 2]] @ curves[..., 0].T
    matched = cv2.LUT(old, (255 * table.clip(0, 1)).round().astype(np.uint8)[None])
    return np.where(old > _OVEREXPOSED, np.maximum(matched, new), matched)


def _lab(picture: np.ndarray) -> np.ndarray:
    return cv2.GaussianBlur(cv2.cvtColor(picture, cv2.COLOR_RGB2Lab), (3, 3), 0.6)


def _contrast(light: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A picture's detail, and that detail's local variance."""
    detail = light - cv2.GaussianBlur(light.astype(np.float32), (0, 0), 2.5)
    return detail, cv2.blur(detail * detail, (7, 7))


def _mean_and_most(differences: np.ndarray) -> list[np.ndarray]:
    """Pools differences, out of 255, over each subcell. A logarithm evens out their range."""
    most = cv2.dilate(differences, np.ones((SUBCELL, SUBCELL), np.uint8))
    pooled = subcell_means(differences), most[SUBCELL // 2 :: SUBCELL, SUBCELL // 2 :: SUBCELL]
    return [np.log1p(x.astype(np.float32) / 4) for x in pooled]


def _light_and_hue(differences: np.ndarray) -> list[np.ndarray]:
    light, a, b = cv2.split(differences)
    return [*_mean_and_most(light), *_mean_and_most(cv2.add(a, b))]


def _shared_cues(
    labs: list[np.ndarray], contrasts: list[tuple[np.ndarray, np.ndarray]], covered: np.ndarray
) -> list[np.ndarray]:
    (old, old_variance), (new, new_variance) = contrasts
    correlation = (cv2.blur(old * new, (7, 7)) + 3) / np.sqrt(
        (old_variance + 3) * (new_variance + 3)
    )
    differences = _light_and_hue(cv2.absdiff(*labs))
    return [*differences, 2 - 2 * subcell_means(correlation), 1 - subcell_means(covered)]


def _own_cues(picture: np.ndarray) -> list[np.ndarray]:
    """A picture's colour and sharpness as they were recorded."""
    lab = cv2.cvtColor(picture, cv2.COLOR_RGB2Lab)
    light, a, b = cv2.split(subcell_means(lab) - 128)
    fine = subcell_means(abs(cv2.Laplacian(lab[..., 0], cv2.CV_32F)))
    return [light / 50, a / 12, b / 12, np.log1p(np.hypot(a, b) / 2), np.log1p(fine / 2)]


def _side_cues(own: np.ndarray, other: np.ndarray, variance: np.ndarray) -> list[np.ndarray]:
    """What the other picture cannot explain: nearby, a little farther, and along the flow."""
    cues = [np.log1p(subcell_means(variance) / 4) / 2]
    for radius in (1, 4):
        above, below = excess(own, other, radius)
        _, a, b = cv2.split(cv2.add(above, below))
        for differences in (above[..., 0], below[..., 0], cv2.add(a, b)):
            cues += _mean_and_most(differences)
    finder: Any = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_FAST)
    finder.setFinestScale(1)
    finder.setVariationalRefinementIterations(0)
    flow = finder.calc(own[..., 0].copy(), other[..., 0].copy(), None)
    there = flow + np.indices(flow.shape[:2], np.float32)[::-1].transpose(1, 2, 0)
    warped = cv2.remap(other, there, None, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)
    shifts = subcell_means(flow)
    unusual = shifts - cv2.GaussianBlur(shifts, (0, 0), 6)
    cues += [np.log1p(np.linalg.norm(x, axis=-1)) for x in (shifts, unusual)]
    tints = np.arcsinh((subcell_means(own) - subcell_means(other)) / 8)
    rest = _light_and_hue(cv2.add(*excess(own, warped, 1)))
    return [*cues, *rest, tints[..., 0], np.hypot(tints[..., 1], tints[..., 2])]
