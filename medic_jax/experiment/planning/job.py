"""A run that is to be planned."""

import dataclasses
import functools
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from medic_jax.config.checks import replace_settings
from medic_jax.config.settings import Settings
from medic_jax.datasets.ablations import Ablation
from medic_jax.experiment.planning import programs, weights
from medic_jax.experiment.planning.data import DataSize
from medic_jax.experiment.planning.machine import Machine
from medic_jax.inputs.sources import open_stored
from medic_jax.models.backbones import get_backbone
from medic_jax.text.taxonomy import CLEVR
from medic_jax.vision.encoders import get_encoder


@dataclasses.dataclass(frozen=True)
class Job:
    """A run's settings, with the size of its data and the work that it has left.

    Attributes:
        trained_steps: The steps that it need not repeat.
        tests: How many times it captions the test split.
    """

    settings: Settings
    data: DataSize
    folder: Path
    trained_steps: int = 0
    tests: int = 1

    def changed(self, changes: Mapping[str, Any]) -> "Job":
        return dataclasses.replace(self, settings=replace_settings(self.settings, changes))

    @functools.cached_property
    def pixels(self) -> tuple[int, int] | None:
        """The size of its images, if the model reads pixels in place of features."""
        model, features = weights.without_download(self.settings.model), self.settings.features
        if features.tuned_blocks:
            return get_encoder(features.extractor, features).input_size(features.image_size)
        return get_backbone(model.backbone).pixels(model)

    @property
    def extractor(self) -> tuple[str, str] | None:
        """The name and the weights of the network that fills its feature cache, if it needs one."""
        return None if self.pixels or self.data.feature_file else self._extractor

    @property
    def tuned(self) -> tuple[str, str] | None:
        """The same for an extractor that is part of the model."""
        return self._extractor if self.settings.features.tuned_blocks else None

    @property
    def _extractor(self) -> tuple[str, str]:
        name = self.settings.features.extractor
        return name, self.settings.features.weights or get_encoder(name).default_weights

    @functools.cached_property
    def feature_shape(self) -> tuple[int, int, int]:
        if self.pixels:
            return *self.pixels, 3
        wanted = self.settings.features
        if stored := open_stored(self.data.feature_file, wanted, self.settings.model):
            return stored.feature_shape
        return get_encoder(wanted.extractor, wanted).feature_shape(wanted.image_size)

    @property
    def row_bytes(self) -> int:
        """The size of one image's features, which are in float16."""
        return 2 * math.prod(self.feature_shape)

    @property
    def feature_rows(self) -> tuple[int, ...]:
        """The number of images with features: in all splits, and in the training split."""
        if not self.settings.features.align:
            return self.data.images
        # An aligned before image is stored once for each of its pairs, swapped ones included.
        pairs = sum(self.data.pairs), self.data.pairs[0]
        swapped = self.data.pairs[0] * self.settings.data.swap_distractors
        return tuple(
            n + swapped + min(n + swapped, images)
            for n, images in zip(pairs, self.data.images, strict=True)
        )

    def model(self, machine: Machine) -> programs.Model:
        data, model = self.settings.data, weights.without_download(self.settings.model)
        if model.dtype == "auto":
            model = dataclasses.replace(model, dtype=machine.dtype)
        if machine.is_cpu:
            # XLA's CPU backend computes bfloat16 in float32, and undoes rematerialisation.
            model = dataclasses.replace(model, dtype="float32", remat=False)
        types = CLEVR if data.discovers_types else self.data.taxonomy
        return programs.Model(
            model,
            self.settings.optimizer.method,
            self.data.words,
            Ablation.from_settings(data, types).taxonomy,
            data.max_length,
            self.feature_shape,
            machine.target,
            self.tuned and (*self.tuned, self.settings.features.tuned_blocks),
        )
