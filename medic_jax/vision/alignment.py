"""Registers a pair: finds the homography that lays the before image onto the after image.

Images are uint8 [H, W, 3]. A homography maps pixels (x, y, 1) of the before image to the after.
"""

import contextlib
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

VERSION = 1  # It keys cached features. Raise it when the same pair would be aligned otherwise.

_MATCH_SIDE, _REFINE_SIDE = 640, 320  # The longer side at which each step works.
_KEYPOINTS, _RATIO_TEST, _FEWEST_INLIERS = 2000, 0.8, 8
_LEAST_OVERLAP, _MOST_ZOOM = 0.4, 2.5
_LOCAL_SHARE = 0.35
_LEAST_AGREEMENT, _GOOD_AGREEMENT = 0.25, 0.9
_ECC_GAIN, _KEYPOINT_GAIN = 0.005, 0.08  # The agreement that each must add to be believed.


def register(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """The homography under which the images agree best, or None if they agree under none.

    Keypoints alone may follow a moved object and not the scene. So their homography only competes
    with a camera that stood still, and both are judged on the whole picture.
    """
    (old, from_before), (new, from_after) = (_grey(x, _REFINE_SIDE) for x in (before, after))
    if before.shape == after.shape and _spread_of_differences(old, new) < _LOCAL_SHARE:
        return np.eye(3)  # On a blank background, following the one object would agree best.

    def settle(start: np.ndarray) -> tuple[float, np.ndarray]:
        """The better of a homography and its refinement, after its agreement."""
        small = from_after @ start @ np.linalg.inv(from_before)
        score = _agreement(old, new, small)
        refined = _refine(old, new, small) if score < _GOOD_AGREEMENT else None
        if refined is not None and (better := _agreement(old, new, refined)) > score + _ECC_GAIN:
            return better, np.linalg.inv(from_after) @ refined @ from_before
        return score, start

    score, homography = settle(scaling(before.shape, after.shape))
    if score < _GOOD_AGREEMENT and (matched := _match(before, after)) is not None:
        rival_score, rival = settle(matched)
        if rival_score > score + _KEYPOINT_GAIN:
            score, homography = rival_score, rival
    return homography if score >= _LEAST_AGREEMENT else None


def scaling(source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """The homography that stretches an image of one shape over an image of another."""
    x, y = target[1] / source[1], target[0] / source[0]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def warp(
    image: np.ndarray, homography: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """The image in a frame of `shape`, and a mask of the pixels that it covers there."""
    size = shape[1], shape[0]
    warped = cv2.warpPerspective(
        image, homography, size, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    ones = np.ones(image.shape[:2], np.uint8)
    return warped, cv2.warpPerspective(ones, homography, size, flags=cv2.INTER_NEAREST) > 0


def shrink(image: np.ndarray, side: int) -> np.ndarray:
    """The image with no side longer than `side`."""
    scale = side / max(image.shape[:2])
    return image if scale >= 1 else resize(image, [round(n * scale) for n in image.shape[:2]])


def resize(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    smaller = shape[0] * shape[1] < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if smaller else cv2.INTER_LINEAR
    return cv2.resize(image, (max(shape[1], 1), max(shape[0], 1)), interpolation=method)


def align(before: Image.Image, after: Image.Image) -> Image.Image:
    """The before image as the after image's camera saw it, or as it is if that cannot be found.

    What only the after image shows is copied from it, so that it does not look like a change.
    """
    old, new = (shrink(np.asarray(image), 2048) for image in (before, after))
    if (homography := register(old, new)) is None:
        return before
    warped, covered = warp(old, homography, new.shape)
    return Image.fromarray(np.where(covered[..., None], warped, new))


def _grey(image: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A grey copy whose longer side is `side`, and the homography to it."""
    shape = [max(round(n * side / max(image.shape[:2])), 16) for n in image.shape[:2]]
    grey = resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), shape)
    return grey, scaling(image.shape, grey.shape)


def _spread_of_differences(old: np.ndarray, new: np.ndarray) -> float:
    """The share of the picture within the convex hull of all pixels that differ."""
    points = cv2.findNonZero((cv2.absdiff(old, new) > 1).astype(np.uint8))
    return 0 if points is None else cv2.contourArea(cv2.convexHull(points)) / new.size


def _match(before: np.ndarray, after: np.ndarray) -> np.ndarray | None:
    """The homography of the images' SIFT keypoints, if enough of them match."""
    sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.01)
    (old, from_before), (new, from_after) = (_grey(x, _MATCH_SIDE) for x in (before, after))
    (sources, queries), (targets, known) = (sift.detectAndCompute(x, None) for x in (old, new))
    if min(len(sources), len(targets)) < _FEWEST_INLIERS:
        return None
    nearest = cv2.BFMatcher().knnMatch(queries, known, k=2)
    matches = [best for best, second in nearest if best.distance < _RATIO_TEST * second.distance]
    if len(matches) < _FEWEST_INLIERS:
        return None
    points = np.array([(sources[m.queryIdx].pt, targets[m.trainIdx].pt) for m in matches])
    homography, inliers = cv2.findHomography(points[:, 0], points[:, 1], cv2.USAC_MAGSAC, 3.0)
    if homography is None or inliers.sum() < _FEWEST_INLIERS:
        return None
    return np.linalg.inv(from_after) @ homography @ from_before


def _refine(old: np.ndarray, new: np.ndarray, start: np.ndarray) -> np.ndarray | None:
    """A homography near `start` that correlates the images' edges better, if ECC converges."""
    if not _is_plausible(start, new.shape):
        return None
    inverse = np.linalg.inv(start)
    inverse = (inverse / inverse[2, 2]).astype(np.float32)
    stop = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 20, 1e-3)
    with contextlib.suppress(cv2.error, np.linalg.LinAlgError):
        for blur in (4, 1):
            template, moving = (_edges(x, blur) for x in (new, old))
            cv2.findTransformECC(template, moving, inverse, cv2.MOTION_HOMOGRAPHY, stop)
        return np.linalg.inv(inverse.astype(np.float64))
    return None


def _edges(grey: np.ndarray, blur: float) -> np.ndarray:
    """Band-passed and compressed, so that faint edges count beside strong ones."""
    grey = grey.astype(np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), blur) - cv2.GaussianBlur(grey, (0, 0), 3 * blur)
    return band / np.sqrt(cv2.GaussianBlur(band**2, (0, 0), 4 * blur) + 4)


def _agreement(old: np.ndarray, new: np.ndarray, homography: np.ndarray) -> float:
    """The correlation of the images' edges where they overlap, less a share for the rest."""
    if not _is_plausible(homography, new.shape):
        return -1
    warped, covered = warp(old, homography, new.shape)
    if covered.mean() < _LEAST_OVERLAP:
        return -1
    a, b = (_edges(x, 1)[covered] for x in (warped, new))
    return float((a @ b + 1) / np.sqrt((a @ a + 1) * (b @ b + 1)) * covered.mean() ** 0.5)


def _is_plausible(homography: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether, at each corner, it neither mirrors nor stretches the picture far."""
    for x, y in ((0, 0), (shape[1], 0), (0, shape[0]), (shape[1], shape[0])):
        *point, depth = homography @ (x, y, 1)
        jacobian = depth * homography[:2, :2] - np.outer(point, homography[2, :2])
        if not np.isfinite(jacobian).all() or np.linalg.det(jacobian) <= 0:
            return False
        most, least = np.linalg.svd(jacobian, compute_uv=False)
        if most > _MOST_ZOOM * depth**2 or least < depth**2 / _MOST_ZOOM:
            return False
    return True
