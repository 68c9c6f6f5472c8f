"""Combines the model for CLEVR-like scenes with another one for the pairs that it does not know."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import cv2
import numpy as np
from PIL import Image, ImageChops

from medic_jax.captioning.exact import exact_result, without_maps
from medic_jax.captioning.interface import Options, Outcome, PairCaptioner, ReadPair
from medic_jax.captioning.result import NOTHING
from medic_jax.captioning.trained import Pixels, TrainedCaptioner

_STILL_SHARE, _VISIBLE = 0.9, 32
_LEAST_FLOOR = 0.25  # Of a picture. In CLEVR's, a smooth grey floor takes over 0.4.


class _Pair(NamedTuple):
    pixels: Pixels | None  # None if the pair is not for `first`.
    has_local_difference: bool
    loaded: Any  # By the fallback.


class FallbackCaptioner:
    """The `PairCaptioner` that gives `fallback` the pairs that `first` does not know or misses.

    A trained model scales both pictures to one size and shows transparency as white, so it gets no
    pair in which that would hide a change.
    """

    def __init__(self, first: TrainedCaptioner, fallback: PairCaptioner[Any]) -> None:
        self._first, self._fallback = first, fallback
        self.names = (*fallback.names, *first.names)
        self.types = tuple(dict.fromkeys((*first.types, *fallback.types)))

    def load(self, read: ReadPair) -> _Pair | None:
        """Returns None for identical pictures, which need no model."""
        pictures, loaded = read(), self._fallback.load(read)
        if pictures.before.size != pictures.after.size:
            return _Pair(None, False, loaded)
        difference = ImageChops.difference(pictures.before, pictures.after)
        if not difference.getbbox():
            return None
        if pictures.backdrop or not all(map(_has_grey_floor, pictures[:2])):
            return _Pair(None, False, loaded)
        is_local = _is_local(np.asarray(difference.convert("L")), pictures.ignored)
        return _Pair(self._first.load(lambda: pictures), is_local, loaded)

    def __call__(self, pairs: Sequence[_Pair | None], options: Options) -> Iterator[Outcome]:
        outcomes = self._caption([pair for pair in pairs if pair], options)
        same = exact_result(NOTHING, [], self._fallback.types)
        same = dataclasses.replace(same, model=self.names[0])
        same = same if options.heat_maps else without_maps(same)
        return (next(outcomes) if pair else same for pair in pairs)

    def _caption(self, pairs: Sequence[_Pair], options: Options) -> Iterator[Outcome]:
        tried = iter(self._first.caption_familiar([x.pixels for x in pairs if x.pixels], options))
        results = [next(tried) if pair.pixels else None for pair in pairs]
        results = [
            None if result and pair.has_local_difference and not result.changed else result
            for pair, result in zip(pairs, results, strict=True)
        ]
        left = [pair.loaded for pair, result in zip(pairs, results, strict=True) if not result]
        others = self._fallback(left, options)
        return (result or next(others) for result in results)


def _has_grey_floor(picture: Image.Image) -> bool:
    """Whether it may be a CLEVR-like scene. Most photographs fail, and are spared the ResNet."""
    small = np.asarray(picture.resize((48, 32), Image.Resampling.BOX))
    grey = small.mean(-1).astype(np.uint8)
    roughness = cv2.morphologyEx(grey, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    is_floor = (np.ptp(small, axis=-1) < 32) & (grey > 40) & (grey < 215) & (roughness < 12)
    return bool(is_floor.mean() >= _LEAST_FLOOR)


def _is_local(difference: np.ndarray, ignored: np.ndarray | None) -> bool:
    """Whether something plainly differs in a still view. A moved camera alters all of it."""
    if ignored is not None:
        difference = difference * ~ignored
    return bool(difference.max() >= _VISIBLE and np.mean(difference <= 2) >= _STILL_SHARE)
