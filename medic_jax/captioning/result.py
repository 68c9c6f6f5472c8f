"""The result of captioning one pair."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from medic_jax.captioning.regions import Region
from medic_jax.decoding.inspection import WordMaps
from medic_jax.decoding.predictions import Prediction

NOTHING = "nothing has changed"


@dataclass(frozen=True)
class Result(Prediction):
    """A prediction with its regions, and whether the images were out of distribution.

    Attributes:
        unfamiliar: Whether either image, or the change, is far from those in training. It is None
            if the model has no statistics of its training pairs.
        heat_maps: On request, grids [H, W] from 0 to 1 that span the image: the change `router`'s
            evidence and the `decoder`'s attention, each if the model has it.
        model: The model used: `shapes`, `photos`, or the name that it was loaded by.
        regions: The changes, the most important first. It is empty if nothing changed.
        conditions: What differs in the whole picture without being a change in the scene, such as
            `night` or `blurred`. Conditions alone leave `changed` false and `regions` empty.
        pages: The page of the before and of the after file that the first region and the maps
            belong to. One of them is None for a page that was added or removed.
        image_maps: With `heat_maps`, the evidence of change in the before and in the after image.
        word_maps: With `heat_maps`, each word and the decoder's attention at it. `photos` has none.
    """

    unfamiliar: bool | None = None
    heat_maps: dict[str, np.ndarray] | None = field(default=None, repr=False, compare=False)
    model: str = field(default="", compare=False)
    regions: tuple[Region, ...] = ()
    image_maps: tuple[np.ndarray, np.ndarray] | None = field(
        default=None, repr=False, compare=False
    )
    word_maps: WordMaps | None = field(default=None, repr=False, compare=False)
    conditions: tuple[str, ...] = ()
    pages: tuple[int | None, int | None] = (1, 1)

    def to_json(self) -> dict[str, Any]:
        """Returns every field except the signals and the heat maps."""
        fields = {name: x for name, x in super().to_json().items() if not name.endswith("_maps")}
        regions = [region.to_json() for region in self.regions]
        lists = {"regions": regions, "conditions": list(self.conditions), "pages": list(self.pages)}
        return fields | lists
