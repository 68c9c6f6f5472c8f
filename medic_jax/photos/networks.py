"""The networks of the `photos` model: the trained one, its frozen DINOv2, and SigLIP.

A CPU runs one input at a time. An accelerator runs all of a pair's tiles or crops together, in
batches of a fixed size, and only their results come back to the host.
"""

import collections
import functools
import hashlib
import itertools
import math
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

from medic_jax.models import hardware
from medic_jax.models.locator import Locator, Maps
from medic_jax.photos import inputs
from medic_jax.pretrained import dinov2, hub, partial, siglip
from medic_jax.pretrained.layers import Tuning
from medic_jax.pretrained.packing import packed
from medic_jax.pretrained.parameters import TensorSource, checked
from medic_jax.pretrained.tensors import TensorFiles
from medic_jax.runtime.processor import processor_features
from medic_jax.runtime.programs import stored
from medic_jax.storage.trained_model import TrainedLocator
from medic_jax.text.taxonomy import SWAPPED_TYPES
from medic_jax.vision import alignment
from medic_jax.vision.encoders import EXTRACTORS, Dinov2Encoder, get_encoder

REMEDY = (
    "The model for photographs needs it once. Connect to the Hub, or copy the Hugging Face cache "
    "from a machine that has run that model."
)

TILES_AT_ONCE, CROPS_AT_ONCE = 4, 16  # On an accelerator.
_REMEMBERED = 8  # Many pairs may share a reference picture, so so many pictures' features are kept.


def open_siglip(tower: str, remedy: str = REMEDY) -> TensorSource:
    """Opens `vision_model` or `text_model`, and downloads only that."""
    tensors = TensorFiles(partial.locate(siglip.NAME, (tower,), remedy))
    return checked(tensors, siglip.NAME, "Delete it, and run this again.")


class View(NamedTuple):
    """Two uint8 pictures in one frame, and the mask of where both cameras saw the scene."""

    old: np.ndarray
    new: np.ndarray
    covered: np.ndarray


class Seen(NamedTuple):
    """What the networks make of one view."""

    maps: Maps  # NumPy arrays, without the batch's axis.
    features: Any  # [2, h, w, C]


class Networks:
    def __init__(self, trained: TrainedLocator) -> None:
        wanted, tuning = trained.settings.features, Tuning(dtype=_fastest_dtype())
        encoder = cast(Dinov2Encoder, get_encoder(wanted.extractor))
        if not wanted.weights:  # A failed download then names the remedy for this model.
            hub.locate(encoder.default_weights, REMEDY)
        self._siglip_source, self._lock = open_siglip("vision_model"), threading.Lock()
        self._dinov2 = packed(
            [trained.spec.extractor, wanted.weights], lambda: trained.load_extractor().params
        )
        self._params = jax.device_put(jax.device_get(trained.params), jax.local_devices()[0])
        self._recent: collections.OrderedDict[Any, jax.Array] = collections.OrderedDict()

        sizes, dtype = repr(encoder.sizes), str(tuning.dtype)
        self._extract = stored(extract, [sizes, dtype], encoder=encoder, tuning=tuning)
        self._locate = stored(locate, repr(trained.settings.model), model=trained.model)
        self._embed = stored(embed, dtype, tuning=tuning)

    @functools.cached_property
    def _siglip(self) -> Any:
        """It is read when an object is first named, which many batches never need."""
        identity = [siglip.NAME, hub.PINNED[siglip.NAME]]
        return packed(identity, lambda: siglip.IMAGES.load(self._siglip_source))

    def features(self, pictures: np.ndarray) -> np.ndarray:
        """The frozen features [B, h, w, C] of uint8 pictures whose sides are whole cells."""
        return np.asarray(self._extract(self._dinov2, pictures))

    def see(self, view: View, cells: int) -> Seen:
        """Compares a view's pictures on a grid of about so many `cells`."""
        return self._see([_measure(view, cells)], 1)[0]

    def see_tiles(self, views: Sequence[View], cells: int) -> list[Seen]:
        """Like `see`, for several views. Those of a narrow picture may differ in shape."""
        pairs = (_measure(view, cells) for view in views)
        groups = itertools.groupby(pairs, lambda pair: pair.cues.shape)
        return [seen for _, group in groups for seen in self._see([*group], TILES_AT_ONCE)]

    def embed(self, crops: Sequence[np.ndarray]) -> list[np.ndarray]:
        """The unit embeddings of uint8 images of SigLIP's input size."""

        def run(batch: Sequence[np.ndarray]) -> jax.Array:
            with self._lock:
                weights = self._siglip
            return self._embed(weights, np.stack(batch))

        return _in_batches(run, crops, CROPS_AT_ONCE)

    def _see(self, pairs: Sequence[inputs.Measured], size: int) -> list[Seen]:
        def run(batch: Sequence[inputs.Measured]) -> Seen:
            pictures, cues = map(np.stack, zip(*batch, strict=True))
            old, new = (self._remembered(pictures[:, side]) for side in (0, 1))
            return self._locate(self._params, old, new, cues)

        return _in_batches(run, pairs, size)

    def _remembered(self, pictures: np.ndarray) -> jax.Array:
        """The frozen features, on the device."""
        key = pictures.shape, hashlib.sha256(pictures.tobytes()).digest()
        if (features := self._recent.pop(key, None)) is None:
            features = self._extract(self._dinov2, pictures)
        with self._lock:
            self._recent[key] = features
            if len(self._recent) > _REMEMBERED:
                self._recent.popitem(last=False)
        return features


def _fastest_dtype() -> DTypeLike:
    """A CPU with instructions for bfloat16 multiplies twice as fast in it, and any other slower."""
    if hardware.is_cpu() and processor_features() & {"avx512_bf16", "bf16"}:
        return jnp.dtype("bfloat16")
    return hardware.compute_dtype("auto")


def _measure(view: View, cells: int) -> inputs.Measured:
    shape = whole_cells(view.new.shape, cells)
    old, new = (alignment.resize(x, shape) for x in view[:2])
    covered = alignment.resize(255 * view.covered.astype(np.uint8), shape) == 255
    return inputs.measure(old, new, covered)


def _in_batches(run: Callable[[Sequence[Any]], Any], items: Sequence[Any], size: int) -> list[Any]:
    """Returns each item's part of the results, on the host. The last batch is padded."""
    size = 1 if hardware.is_cpu() else size
    padded = [*items, *[*items[-1:]] * (-len(items) % size)]
    results = jax.device_get([run(padded[at : at + size]) for at in range(0, len(items), size)])
    return [
        jax.tree.map(lambda x, row=n % size: x[row], results[n // size]) for n in range(len(items))
    ]


def whole_cells(shape: tuple[int, ...], cells: int) -> tuple[int, int]:
    """A size in pixels with about so many cells. There are few sizes, as each is compiled anew."""
    steps = round(2 * math.log2(shape[0] / shape[1]))  # The aspect is a power of the root of 2.
    stretch = 2 ** (min(max(steps, -6), 6) / 4)
    rows, columns = (round(math.sqrt(cells) * x) for x in (stretch, 1 / stretch))
    return rows * inputs.CELL, columns * inputs.CELL


@functools.partial(jax.jit, static_argnames=("encoder", "tuning"))
@jax.default_matmul_precision("highest")
def extract(weights: Any, pictures: jax.Array, encoder: Dinov2Encoder, tuning: Tuning) -> jax.Array:
    vit = dinov2.network(encoder.sizes).clone(tuning=tuning)
    tokens: Any = vit.apply({"frozen": weights}, encoder.normalise(pictures))
    shape = encoder.feature_shape(pictures.shape[1:3])
    return tokens[:, 1:].reshape(-1, *shape).astype(jnp.float16)


@functools.partial(jax.jit, static_argnames="tuning")
@jax.default_matmul_precision("highest")
def embed(weights: Any, crops: jax.Array, tuning: Tuning) -> Any:
    images = EXTRACTORS["siglip"].normalise(crops)
    return siglip.ImageTower(tuning).apply({"frozen": weights}, images)[1]


@functools.partial(jax.jit, static_argnames="model")
@jax.default_matmul_precision("highest")
def locate(params: Any, old: jax.Array, new: jax.Array, cues: jax.Array, model: Locator) -> Seen:
    """Averages the logits of each pair as it is, swapped, mirrored, and both."""
    features = jnp.stack([old, new], 1)
    pairs = jnp.concatenate([features, cues], -1)
    views = jnp.concatenate([pairs, inputs.mirrored(pairs)])
    found = model.apply({"params": params}, views, both_ways=True, method="locate")
    *grids, looks = (x.reshape(2, 2, -1, *x.shape[1:]) for x in found)  # Order, mirror, pair.
    change, types, kinds, sides = ((x[:, 0] + x[:, 1, :, :, ::-1]) / 2 for x in grids)
    looks = looks.mean(1)
    maps = Maps(
        change.mean(0),
        (types[0] + types[1][..., np.array(SWAPPED_TYPES)]) / 2,
        kinds.mean(0),
        (sides[0] + sides[1, ..., ::-1]) / 2,
        (looks[0] + looks[1, :, ::-1]) / 2,
    )
    return Seen(maps, features.astype(jnp.float32))
