"""Captioning from Python."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from medic_jax.config.settings import MAX_BEAM_SIZE, Settings
from medic_jax.decoding import inspection
from medic_jax.decoding.predictions import Prediction, predict
from medic_jax.errors import UserError
from medic_jax.familiarity import Familiar
from medic_jax.images import ImageSource
from medic_jax.storage.locating import locate_model
from medic_jax.storage.trained_model import Moved, TrainedModel
from medic_jax.taxonomy import Taxonomy

Pair = tuple[ImageSource, ImageSource]
_Loaded = np.ndarray | UserError

MAX_BATCH_SIZE = 1024
UNFAMILIAR = (
    "These images are unlike those that the model was trained on. Do not trust the caption."
)


@dataclasses.dataclass(frozen=True)
class Result(Prediction):
    """A prediction, and whether the model was out of its depth.

    Attributes:
        unfamiliar: Whether either image lies far outside the training images. It is None for a
            model that holds no statistics of those.
        heat_maps: On request, grids [H, W] from 0 to 1 that span the image: the change `router`'s
            evidence and the `decoder`'s attention, each if the model has it.
    """

    unfamiliar: bool | None = None
    heat_maps: dict[str, np.ndarray] | None = dataclasses.field(
        default=None, repr=False, compare=False
    )

    def to_json(self) -> dict[str, Any]:
        """All but the heat maps."""
        return {name: value for name, value in vars(self).items() if name != "heat_maps"}


class Captioner:
    """Says what changed between two images. Several threads may share one.

    >>> captioner = Captioner.load()
    >>> captioner("before.png", "after.png").caption
    """

    def __init__(self, trained: TrainedModel, familiar: Familiar | None = None) -> None:
        self._trained, self._familiar = trained, familiar
        self._extractor = trained.load_extractor()

    @classmethod
    def load(cls, model: str | os.PathLike[str] | None = None, *, weights: str = "") -> "Captioner":
        """Opens a model. The first use of an extractor downloads it.

        Args:
            model: A run, an exported folder, or the Hugging Face name of one. The default is the
                bundled model, which knows only CLEVR-like scenes.
            weights: The extractor's weights, if the model names a file that has since moved.
        """
        folder = locate_model(model)
        trained = TrainedModel.read(folder, Moved(weights=weights))
        return cls(trained, Familiar.read(folder.familiar, trained.spec.feature_shape[-1]))

    @property
    def settings(self) -> Settings:
        return self._trained.settings

    @property
    def taxonomy(self) -> Taxonomy:
        return self._trained.spec.taxonomy

    def __call__(
        self,
        before: ImageSource,
        after: ImageSource,
        *,
        beam_size: int | None = None,
        heat_maps: bool = False,
    ) -> Result:
        """Captions two paths, PIL images or arrays, by default with the model's own beam size."""
        pairs = [(before, after)]
        return next(self.batch(pairs, batch_size=1, beam_size=beam_size, heat_maps=heat_maps))

    def batch(
        self,
        pairs: Iterable[Pair],
        *,
        batch_size: int = 16,
        beam_size: int | None = None,
        heat_maps: bool = False,
    ) -> Iterator[Result]:
        """Captions any number of pairs in order, and holds only one batch of them at a time.

        Raises:
            UserError: At a pair that cannot be read, after the results of all before it.
        """
        for outcome in self.attempt(
            pairs, batch_size=batch_size, beam_size=beam_size, heat_maps=heat_maps
        ):
            if isinstance(outcome, UserError):
                raise outcome
            yield outcome

    def attempt(
        self,
        pairs: Iterable[Pair],
        *,
        batch_size: int = 16,
        beam_size: int | None = None,
        heat_maps: bool = False,
    ) -> Iterator[Result | UserError]:
        """As `batch`, but a pair that cannot be read gives its error, and the others go on."""
        beam_size = self.settings.eval.beam_size if beam_size is None else beam_size
        _check_count("beam_size", beam_size, MAX_BEAM_SIZE)
        _check_count("batch_size", batch_size, MAX_BATCH_SIZE)
        remaining = iter(pairs)
        with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
            while taken := [self._take(x, pool) for x in itertools.islice(remaining, batch_size)]:
                loaded = [x.result() if isinstance(x, Future) else x for x in taken]
                whole = [pair for pair in loaded if not isinstance(pair, UserError)]
                # Every batch has one shape, so nothing is compiled twice.
                padded = whole + whole[-1:] * (batch_size - len(whole))
                results = self._caption(np.stack(padded), beam_size, heat_maps) if whole else []
                in_turn = iter(results)
                yield from (x if isinstance(x, UserError) else next(in_turn) for x in loaded)

    def _take(self, pair: Pair, pool: ThreadPoolExecutor) -> _Loaded | Future[_Loaded]:
        """Files are read on threads. An image in memory is read now: its owner may reuse it."""
        if isinstance(pair, str | bytes) or not hasattr(pair, "__len__") or len(pair) != 2:
            return UserError(f"A pair is two images, (before, after), not {pair!r:.80}.")
        if all(isinstance(image, str | bytes | os.PathLike) for image in pair):
            return pool.submit(self._load, (pair[0], pair[1]))
        return self._load(pair)

    def _load(self, pair: Pair) -> _Loaded:
        try:
            return np.stack([self._extractor.load(image) for image in pair])
        except UserError as error:
            return error

    def _caption(self, pixels: np.ndarray, beam_size: int, heat_maps: bool) -> list[Result]:
        """For pixels [B, 2, H, W, 3]."""
        trained, features = self._trained, self._extractor(np.concatenate(pixels))
        pair = features[::2], features[1::2]
        said = list(predict(trained.model, trained.variables, trained.spec, [pair], beam_size))
        flags, maps = [None] * len(said), [None] * len(said)
        if self._familiar:
            flags = (self._familiar.novelty(features).reshape(-1, 2).max(1) > 1).tolist()
        return [
            Result(**vars(prediction), unfamiliar=flag, heat_maps=grids)
            for prediction, flag, grids in zip(
                said, flags, self._heat_maps(pair, said) if heat_maps else maps, strict=True
            )
        ]

    def _heat_maps(
        self, pair: Sequence[np.ndarray], said: Sequence[Prediction]
    ) -> Iterator[dict[str, np.ndarray]]:
        trained, spec = self._trained, self._trained.spec
        tokens = np.stack([spec.vocabulary.encode(one.caption, spec.max_length) for one in said])
        seen = inspection.inspect_batch(trained.model, trained.variables, *pair, tokens)
        seen = jax.device_get(seen)
        for row in range(len(said)):  # Each is scaled alone, whatever else is in its batch.
            alone = seen._make(None if x is None else x[row : row + 1] for x in seen)
            yield {name: grids[0] for name, grids in inspection.heat_maps(alone).items()}


def _check_count(name: str, value: int, most: int) -> None:
    if not (isinstance(value, int | np.integer) and 1 <= value <= most):
        raise UserError(f"{name} must be a whole number from 1 to {most}, not {value!r}.")
