"""The networks of the `photos` model: the trained one, its frozen extractor, and SigLIP."""

import functools
import math
import threading
from typing import Any, NamedTuple

import jax
import numpy as np

from medic_jax.models.locator import CUES, Locator, Maps
from medic_jax.photos import inputs
from medic_jax.pretrained import hub, siglip
from medic_jax.pretrained.parameters import TensorSource, checked
from medic_jax.pretrained.tensors import TensorFiles
from medic_jax.storage.trained_model import TrainedLocator
from medic_jax.text.taxonomy import SWAPPED_TYPES
from medic_jax.vision import alignment
from medic_jax.vision.encoders import EXTRACTORS, get_encoder

TOKENIZER = "tokenizer.json"
REMEDY = (
    "The model for photographs needs it once. Connect to the Hub, or copy the Hugging Face cache "
    "from a machine that has run that model."
)


def open_siglip() -> TensorSource:
    """A download brings the tokeniser too, so that a user's own nouns then work offline."""
    if not hub.cached(siglip.NAME, [hub.WEIGHTS]):
        hub.fetch(siglip.NAME, [TOKENIZER], REMEDY)
    tensors = TensorFiles(hub.locate(siglip.NAME, REMEDY))
    return checked(tensors, siglip.NAME, "Delete it, and run this again.")


class Seen(NamedTuple):
    """What the networks make of one pair."""

    maps: Maps  # NumPy arrays, without the batch's axis.
    features: np.ndarray  # [2, h, w, C]


class Networks:
    def __init__(self, trained: TrainedLocator) -> None:
        self._model, self._params, wanted = trained.model, trained.params, trained.settings.features
        if not wanted.weights:  # A failed download then names the remedy for this model.
            hub.locate(get_encoder(wanted.extractor).default_weights, REMEDY)
        self._extractor = trained.load_extractor()
        self._siglip_source, self._lock = open_siglip(), threading.Lock()

    @functools.cached_property
    def _siglip(self) -> Any:
        """It is read when an object is first named, which many batches never need."""
        return jax.device_put(siglip.IMAGES.load(self._siglip_source))

    def features(self, pictures: np.ndarray) -> np.ndarray:
        """The frozen features [B, h, w, C] of uint8 pictures whose sides are whole cells."""
        return self._extractor.of_any_size(pictures)

    def see(self, old: np.ndarray, new: np.ndarray, covered: np.ndarray, cells: int) -> Seen:
        """Compares two pictures in one frame, on a grid of about so many `cells`."""
        shape = whole_cells(new.shape, cells)
        old, new = (alignment.resize(x, shape) for x in (old, new))
        covered = alignment.resize(255 * covered.astype(np.uint8), shape) == 255
        pair = inputs.with_features(inputs.measure(old, new, covered), self.features)
        flipped = inputs.mirrored(pair)
        views = np.stack([pair, pair[::-1], flipped, flipped[::-1]])
        maps = _average(jax.device_get(_locate(self._model, self._params, views)))
        return Seen(maps, pair[..., : -4 * CUES].astype(np.float32))

    def embed(self, crop: np.ndarray) -> np.ndarray:
        """The unit embedding of a uint8 image of SigLIP's input size."""
        encoder = EXTRACTORS["siglip"]
        image = ((crop[None] / 255 - encoder.mean) / encoder.std).astype(np.float32)
        with self._lock:
            weights = self._siglip
        return np.asarray(_embed(weights, image))[0]


def _average(maps: Maps) -> Maps:
    """Averages the logits of a pair as it is, swapped, mirrored, and both."""
    change, types, kinds, sides = (np.concatenate([x[:2], x[2:, :, ::-1]]) for x in maps[:-1])
    return Maps(
        change.mean(0),
        (types[::2] + types[1::2][..., SWAPPED_TYPES]).mean(0) / 2,
        kinds.mean(0),
        (sides[::2] + sides[1::2, ..., ::-1]).mean(0) / 2,
        (maps.looks[::2] + maps.looks[1::2, ::-1]).mean(0) / 2,
    )


def whole_cells(shape: tuple[int, ...], cells: int) -> tuple[int, int]:
    """A size in pixels with about so many cells. There are few sizes, as each is compiled anew."""
    steps = round(2 * math.log2(shape[0] / shape[1]))  # The aspect is a power of the root of 2.
    stretch = 2 ** (min(max(steps, -6), 6) / 4)
    rows, columns = (round(math.sqrt(cells) * x) for x in (stretch, 1 / stretch))
    return rows * inputs.CELL, columns * inputs.CELL


@functools.partial(jax.jit, static_argnums=0)
@jax.default_matmul_precision("highest")
def _locate(model: Locator, params: Any, pairs: jax.Array) -> Any:
    return model.apply({"params": params}, pairs, method="locate")


@jax.jit
@jax.default_matmul_precision("highest")
def _embed(weights: Any, images: jax.Array) -> Any:
    return siglip.IMAGES.apply({"frozen": weights}, images)[1]
