"""Combines a trained model with another one for the pairs that it does not know."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from PIL import ImageChops

from medic_jax.captioning.interface import Options, Outcome, PairCaptioner, Pictures, ReadPair
from medic_jax.captioning.trained import Pixels, TrainedCaptioner

_STILL_SHARE, _VISIBLE = 0.9, 32


class _Pair(NamedTuple):
    pixels: Pixels | None  # None if `first` could not see the whole difference.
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

    def load(self, read: ReadPair) -> _Pair:
        pictures, loaded = read(), self._fallback.load(read)
        if pictures.backdrop or pictures.before.size != pictures.after.size:
            return _Pair(None, False, loaded)
        return _Pair(self._first.load(lambda: pictures), _has_local_difference(pictures), loaded)

    def __call__(self, pairs: Sequence[_Pair], options: Options) -> Iterator[Outcome]:
        tried = iter(self._first.caption_familiar([x.pixels for x in pairs if x.pixels], options))
        results = [next(tried) if pair.pixels else None for pair in pairs]
        results = [
            None if result and pair.has_local_difference and not result.changed else result
            for pair, result in zip(pairs, results, strict=True)
        ]
        left = [pair.loaded for pair, result in zip(pairs, results, strict=True) if not result]
        others = self._fallback(left, options)
        return (result or next(others) for result in results)


def _has_local_difference(pictures: Pictures) -> bool:
    """Whether something plainly differs in a still view. A moved camera alters all of it."""
    difference = np.asarray(ImageChops.difference(pictures.before, pictures.after).convert("L"))
    if pictures.ignored is not None:
        difference = difference * ~pictures.ignored
    return bool(difference.max() >= _VISIBLE and np.mean(difference <= 2) >= _STILL_SHARE)
