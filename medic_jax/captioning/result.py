"""What captioning one pair gives."""

import dataclasses
from typing import Any

import numpy as np

from medic_jax.captioning.regions import Region
from medic_jax.decoding.predictions import Prediction


@dataclasses.dataclass(frozen=True)
class Result(Prediction):
    """A prediction, where its changes are, and whether the model was out of its depth.

    Attributes:
        unfamiliar: Whether either image lies far outside the training images. It is None for a
            model that holds no statistics of those.
        heat_maps: On request, grids [H, W] from 0 to 1 that span the image: the change `router`'s
            evidence and the `decoder`'s attention, each if the model has it.
        model: Which model answered: `shapes`, `photos`, or the name that it was opened by.
        regions: The changes, the most important first. There are none if nothing changed.
        image_maps: With `heat_maps`, the evidence of change in the before and in the after image.
    """

    unfamiliar: bool | None = None
    heat_maps: dict[str, np.ndarray] | None = dataclasses.field(
        default=None, repr=False, compare=False
    )
    model: str = dataclasses.field(default="", compare=False)
    regions: tuple[Region, ...] = ()
    image_maps: tuple[np.ndarray, np.ndarray] | None = dataclasses.field(
        default=None, repr=False, compare=False
    )

    def to_json(self) -> dict[str, Any]:
        """All but the maps."""
        fields = {name: value for name, value in vars(self).items() if not name.endswith("_maps")}
        return {**fields, "regions": [region.to_json() for region in self.regions]}
