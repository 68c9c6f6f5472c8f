"""The interface of every model that captions pairs of images."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal, NamedTuple, Protocol, TypeVar

import numpy as np
from PIL import Image

from medic_jax.captioning.result import Result
from medic_jax.errors import UserError

Outcome = Result | UserError
Loaded = TypeVar("Loaded")


Sensitivity = Literal["low", "normal", "strict"]


class Pictures(NamedTuple):
    """One page of a pair, as upright RGB.

    Attributes:
        ignored: True where changes do not count, with the after picture's height and width.
        backdrop: The colour that stands for transparency, unless that is white or there is none.
    """

    before: Image.Image
    after: Image.Image
    ignored: np.ndarray | None = None
    backdrop: tuple[int, int, int] | None = None


ReadPair = Callable[[], Pictures]
"""Returns a page of a pair, or raises `UserError`. It may be called again."""


class Options(NamedTuple):
    """How to caption. A model ignores the options that do not apply to it."""

    batch_size: int = 1
    beam_size: int = 1
    heat_maps: bool = False
    sensitivity: Sensitivity = "normal"


class PairCaptioner(Protocol[Loaded]):
    """A model that captions pairs. Several threads may use it at once."""

    @property
    def names(self) -> tuple[str, ...]:
        """The names that a result's `model` may have."""

    @property
    def types(self) -> tuple[str, ...]:
        """The types of change that a result may have."""

    def load(self, read: ReadPair) -> Loaded:
        """Prepares one pair. A whole batch of these is in memory at once, so they must be small."""

    def __call__(self, pairs: Sequence[Loaded], options: Options) -> Iterator[Outcome]:
        """Yields the result or the error of each of at most `options.batch_size` pairs."""
