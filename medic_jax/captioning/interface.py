"""The interface of every model that captions pairs of images."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol, TypeVar

from PIL import Image

from medic_jax.captioning.result import Result
from medic_jax.errors import UserError

ReadPair = Callable[[], tuple[Image.Image, Image.Image]]
"""Returns the before and the after image, or raises `UserError`. It may be called again."""

Outcome = Result | UserError
Loaded = TypeVar("Loaded")


class Options(NamedTuple):
    """How to caption. A model ignores the options that do not apply to it."""

    batch_size: int
    beam_size: int
    heat_maps: bool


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
