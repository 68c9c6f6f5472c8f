"""Combines a trained model with another one for the pairs that it does not know."""

from collections.abc import Iterator, Sequence
from typing import Generic

from medic_jax.captioning.interface import Loaded, Options, Outcome, PairCaptioner, ReadPair
from medic_jax.captioning.trained import Pixels, TrainedCaptioner


class FallbackCaptioner(Generic[Loaded]):
    """The `PairCaptioner` that gives a pair to `fallback` if it is unfamiliar to `first`."""

    def __init__(self, first: TrainedCaptioner, fallback: PairCaptioner[Loaded]) -> None:
        self._first, self._fallback = first, fallback
        self.names = (*fallback.names, *first.names)
        self.types = tuple(dict.fromkeys((*first.types, *fallback.types)))

    def load(self, read: ReadPair) -> tuple[Pixels, Loaded]:
        return self._first.load(read), self._fallback.load(read)

    def __call__(
        self, pairs: Sequence[tuple[Pixels, Loaded]], options: Options
    ) -> Iterator[Outcome]:
        results = self._first.caption_familiar([pixels for pixels, _ in pairs], options)
        left = [pair for (_, pair), result in zip(pairs, results, strict=True) if result is None]
        others = self._fallback(left, options)
        return (result or next(others) for result in results)
