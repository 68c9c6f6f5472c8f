"""Captioning from Python."""

import os
from pathlib import Path

import numpy as np

from medic_jax.decoding.predictions import Prediction, predict
from medic_jax.images import ImageSource
from medic_jax.training.trained_model import Moved, TrainedModel


class Captioner:
    """Says what changed between two images.

    >>> captioner = Captioner.load("runs/demo")
    >>> captioner("before.png", "after.png").caption
    """

    def __init__(self, trained: TrainedModel) -> None:
        self._trained = trained
        self._extractor = trained.load_extractor()

    @classmethod
    def load(cls, model: str | os.PathLike[str], *, weights: str = "") -> "Captioner":
        """Opens a run's folder, at the checkpoint that was best on validation.

        Args:
            weights: The extractor's weights, if the run names a file that has since moved.
        """
        return cls(TrainedModel.load(Path(model).expanduser(), Moved(weights=weights)))

    def __call__(
        self, before: ImageSource, after: ImageSource, *, beam_size: int | None = None
    ) -> Prediction:
        """Captions two paths, PIL images or arrays, by default with the run's own beam size."""
        trained, extractor = self._trained, self._extractor
        if beam_size is None:
            beam_size = trained.settings.eval.beam_size
        features = extractor(np.stack([extractor.load(before), extractor.load(after)]))
        batches = [(features[:1], features[1:])]
        return next(predict(trained.model, trained.variables, trained.spec, batches, beam_size))
