"""Image registration: finds the homography that maps the before image onto the after image.

Images are uint8 [H, W, 3]. A homography acts on pixel coordinates (x, y, 1).
"""

import contextlib
from collections.abc import Sequence

import cv2
import numpy as np
from PIL import Image

VERSION = 1  # Part of the feature cache's key. Increase it whenever alignment results change.

_MATCH_SIDE, _REFINE_SIDE = 640, 320  # The longer side of the images in each step.
_KEYPOINTS, _RATIO_TEST, _MIN_INLIERS = 2000, 0.8, 8
_MIN_OVERLAP, _MAX_ZOOM = 0.4, 2.5
_MAX_LOCAL_AREA = 0.35
MIN_AGREEMENT, SURE_AGREEMENT, _GOOD_AGREEMENT = 0.25, 0.6, 0.9
_ECC_GAIN, _KEYPOINT_GAIN = 0.005, 0.08  # The gain in agreement that each must bring to be used.


def register(before: np.ndarray, after: np.ndarray, *, quick: bool = False) -> np.ndarray | None:
    """The homography that best aligns the images, or None if none aligns them well enough."""
    score, homography = best_homography(before, after, quick=quick)
    return homography if score >= MIN_AGREEMENT else None


def best_homography(
    before: np.ndarray, after: np.ndarray, *, quick: bool = False
) -> tuple[float, np.ndarray]:
    """Returns how well the images' edges agree under their best homography, up to 1, and that.

    Keypoints may follow a moved object instead of the scene, so their homography is compared with
    that of a static camera, and both are scored on the whole image.

    Args:
        quick: Whether to spend less on keypoints, the better a static camera fits. They take most
            of the time, and seldom improve on a fair fit.
    """
    (old, from_before), (new, from_after) = (_grey(x, _REFINE_SIDE) for x in (before, after))
    if before.shape == after.shape and _changed_area(old, new) < _MAX_LOCAL_AREA:
        return 1, np.eye(3)  # On a blank background, following the one object would agree best.

    def improve(start: np.ndarray) -> tuple[float, np.ndarray]:
        """Returns (agreement, homography) for `start` or its refinement, whichever is better."""
        small = from_after @ start @ np.linalg.inv(from_before)
        score = _agreement(old, new, small)
        refined = _refine(old, new, small) if score < _GOOD_AGREEMENT else None
        if refined is not None and (better := _agreement(old, new, refined)) > score + _ECC_GAIN:
            return better, np.linalg.inv(from_after) @ refined @ from_before
        return score, start

    score, homography = improve(scaling(before.shape, after.shape))
    if score >= (SURE_AGREEMENT if quick else _GOOD_AGREEMENT):
        return score, homography
    side = _REFINE_SIDE if quick and score >= MIN_AGREEMENT else _MATCH_SIDE
    if (matched := match_keypoints(before, after, side=side)) is not None:
        other_score, other = improve(matched)
        if other_score > score + _KEYPOINT_GAIN:
            score, homography = other_score, other
    return score, homography


def still_agreement(before: np.ndarray, after: np.ndarray) -> float:
    """How well the images' edges agree if the camera did not move."""
    (old, _), (new, _) = (_grey(x, _REFINE_SIDE) for x in (before, after))
    return _agreement(old, new, scaling(old.shape, new.shape))


def scaling(source: tuple[int, ...], target: tuple[int, ...]) -> np.ndarray:
    """The homography that stretches an image of one shape over an image of another."""
    x, y = target[1] / source[1], target[0] / source[0]
    return np.array([[x, 0, (x - 1) / 2], [0, y, (y - 1) / 2], [0, 0, 1]])


def warp(
    image: np.ndarray, homography: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Warps an image into a frame of `shape`. Also returns a mask of the pixels it covers."""
    size = shape[1], shape[0]
    warped = cv2.warpPerspective(
        image, homography, size, flags=cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE
    )
    ones = np.ones(image.shape[:2], np.uint8)
    return warped, cv2.warpPerspective(ones, homography, size, flags=cv2.INTER_NEAREST) > 0


def shrink(image: np.ndarray, side: int) -> np.ndarray:
    """Scales an image down, if needed, so that no side is longer than `side`."""
    scale = side / max(image.shape[:2])
    return image if scale >= 1 else resize(image, [round(n * scale) for n in image.shape[:2]])


def resize(image: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    smaller = shape[0] * shape[1] < image.shape[0] * image.shape[1]
    method = cv2.INTER_AREA if smaller else cv2.INTER_LINEAR
    return cv2.resize(image, (max(shape[1], 1), max(shape[0], 1)), interpolation=method)


def align(before: Image.Image, after: Image.Image, *, quick: bool = False) -> Image.Image:
    """Warps the before image to the after image's viewpoint, or returns it as is if that fails.

    Areas that only the after image shows are copied from it, so they do not look like changes.
    """
    old, new = (shrink(np.asarray(image), 2048) for image in (before, after))
    if (homography := register(old, new, quick=quick)) is None:
        return before
    warped, covered = warp(old, homography, new.shape)
    return Image.fromarray(np.where(covered[..., None], warped, new))


def _grey(image: np.ndarray, side: int) -> tuple[np.ndarray, np.ndarray]:
    """A grey copy whose longer side is `side`, and the homography to it."""
    shape = [max(round(n * side / max(image.shape[:2])), 16) for n in image.shape[:2]]
    grey = resize(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), shape)
    return grey, scaling(image.shape, grey.shape)


def _changed_area(old: np.ndarray, new: np.ndarray) -> float:
    """The fraction of the image inside the convex hull of all pixels that differ."""
    points = cv2.findNonZero((cv2.absdiff(old, new) > 1).astype(np.uint8))
    return 0 if points is None else cv2.contourArea(cv2.convexHull(points)) / new.size


def match_keypoints(
    before: np.ndarray, after: np.ndarray, fewest: int = _MIN_INLIERS, side: int = _MATCH_SIDE
) -> np.ndarray | None:
    """The homography of the images' SIFT keypoints, if at least the `fewest` agree on it."""
    sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.01)
    (old, from_before), (new, from_after) = (_grey(x, side) for x in (before, after))
    (sources, queries), (targets, known) = (sift.detectAndCompute(x, None) for x in (old, new))
    if min(len(sources), len(targets)) < _MIN_INLIERS:
        return None
    nearest = cv2.BFMatcher().knnMatch(queries, known, k=2)
    matches = [best for best, second in nearest if best.distance < _RATIO_TEST * second.distance]
    if len(matches) < _MIN_INLIERS:
        return None
    points = np.array([(sources[m.queryIdx].pt, targets[m.trainIdx].pt) for m in matches])
    homography, inliers = cv2.findHomography(points[:, 0], points[:, 1], cv2.USAC_MAGSAC, 3.0)
    if homography is None or inliers.sum() < fewest:
        return None
    return np.linalg.inv(from_after) @ homography @ from_before


def _refine(old: np.ndarray, new: np.ndarray, start: np.ndarray) -> np.ndarray | None:
    """A homography near `start` that correlates the images' edges better, if ECC converges."""
    if not is_plausible(start, new.shape):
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
    """A band-pass filtered image with normalised contrast, so that faint edges count too."""
    grey = grey.astype(np.float32)
    band = cv2.GaussianBlur(grey, (0, 0), blur) - cv2.GaussianBlur(grey, (0, 0), 3 * blur)
    return band / np.sqrt(cv2.GaussianBlur(band**2, (0, 0), 4 * blur) + 4)


def _agreement(old: np.ndarray, new: np.ndarray, homography: np.ndarray) -> float:
    """The correlation of the images' edges where they overlap, discounted for low overlap."""
    if not is_plausible(homography, new.shape):
        return -1
    warped, covered = warp(old, homography, new.shape)
    if covered.mean() < _MIN_OVERLAP:
        return -1
    a, b = (_edges(x, 1)[covered] for x in (warped, new))
    # After a product this large, the threads of NumPy's BLAS would spin for a tenth of a second.
    ab, aa, bb = ((x * y).sum() + 1 for x, y in ((a, b), (a, a), (b, b)))
    return float(ab / np.sqrt(aa * bb) * covered.mean() ** 0.5)


def is_plausible(homography: np.ndarray, shape: tuple[int, ...]) -> bool:
    """Whether the homography avoids mirroring and extreme zoom at all four corners."""
    for x, y in ((0, 0), (shape[1], 0), (0, shape[0]), (shape[1], shape[0])):
        *point, depth = homography @ (x, y, 1)
        jacobian = depth * homography[:2, :2] - np.outer(point, homography[2, :2])
        if not np.isfinite(jacobian).all() or np.linalg.det(jacobian) <= 0:
            return False
        largest, smallest = np.linalg.svd(jacobian, compute_uv=False)
        if largest > _MAX_ZOOM * depth**2 or smallest < depth**2 / _MAX_ZOOM:
            return False
    return True
