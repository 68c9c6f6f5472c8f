"""Generated pairs as the network trains on them: cached inputs, targets and batches."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import cv2
import jax
import numpy as np

from medic_jax.datasets.photos.builder import read_pair
from medic_jax.datasets.photos.pairs import MOST_CHANGES, Pair
from medic_jax.inputs.batches import BATCHES_AHEAD, training_order
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.io.files import fingerprint
from medic_jax.models.locator import CUES, Batch, Targets
from medic_jax.photos import inputs
from medic_jax.runtime import devices
from medic_jax.runtime.prefetch import prefetch
from medic_jax.text.taxonomy import KINDS, LOOKS, PHOTOS, SWAPPED_TYPES, UNRELATED
from medic_jax.vision import alignment
from medic_jax.vision.extractor import Extractor

_MIN_COVER = 0.35  # The share of a subcell that a change covers, for the subcell to belong to it.


class PairFeatures:
    """The `FeatureSource` of whole pairs. A row has the before picture's grid above the other."""

    def __init__(self, extractor: Extractor) -> None:
        self._extractor = extractor
        height, width, channels = extractor.feature_shape
        self.feature_shape = 2 * height, width, channels + 4 * CUES
        self.identity = {**extractor.identity, "cues": inputs.VERSION}
        self._record = np.dtype(
            [
                ("pictures", np.uint8, (2, *extractor.image_size, 3)),
                ("cues", np.float16, (2, height, width, 4 * CUES)),
            ]
        )

    def load(self, example: Any, /) -> np.ndarray:
        pair = read_pair(example)
        old, covered = alignment.warp(pair.pictures[0], pair.homography, pair.masks[1].shape)
        return np.array(tuple(inputs.measure(old, pair.pictures[1], covered)), self._record)

    def __call__(self, batch: np.ndarray, /) -> np.ndarray:
        pictures = batch["pictures"]
        features = self._extractor(pictures.reshape(-1, *pictures.shape[-3:]))
        cues = batch["cues"].reshape(*features.shape[:-1], -1)
        return np.concatenate([features, cues], -1).reshape(-1, *self.feature_shape)


class Examples(Mapping[str, Any]):
    """A split's TFDS examples, by a digest of their two pictures."""

    def __init__(self, source: Sequence[Any], records: Sequence[Any]) -> None:
        self._source = source
        self._rows = {fingerprint([x.before, x.after]): row for row, x in enumerate(records)}

    def __getitem__(self, digest: str) -> Any:
        return self._source[self._rows[digest]]

    def __iter__(self) -> Iterator[str]:
        return iter(self._rows)

    def __len__(self) -> int:
        return len(self._rows)


def aligned_masks(pair: Pair) -> np.ndarray:
    """Both masks in the after picture's frame, where both cameras saw the scene."""
    size = pair.masks[1].shape[::-1]
    old = cv2.warpPerspective(pair.masks[0] + 1, pair.homography, size, flags=cv2.INTER_NEAREST)
    return np.stack([old - 1, pair.masks[1]]) * (old > 0)


def targets(pair: Pair) -> Targets:
    masks = aligned_masks(pair)
    shape = inputs.subcell_means(masks[0]).shape
    covers = np.zeros((len(pair.changes) + 1, *shape), np.float32)
    sides = np.zeros((*shape, 2), bool)
    for number in range(1, len(covers)):
        shares = np.stack([inputs.subcell_means(mask == number) for mask in masks], -1)
        shares /= max(shares.max(), 1e-6)  # Even a speck gets one subcell.
        covers[number] = shares.max(-1)
        sides |= shares > _MIN_COVER
    regions = np.where(covers.max(0) > _MIN_COVER, covers.argmax(0), -1 * (covers.max(0) > 0.05))
    # A gap keeps like neighbours apart, so that they can be counted.
    regions[np.sort(covers, 0)[-2:].min(0) > 0.15] *= len(pair.changes) < 4
    if UNRELATED in pair.looks[0]:
        regions[:] = -1
    facts = np.zeros((MOST_CHANGES + 1, 2), np.int32)
    for number, change in enumerate(pair.changes, 1):
        facts[number] = PHOTOS.changes.index(change.type), KINDS.index(change.kind)
    looks = np.array([[name in own for name in LOOKS] for own in pair.looks])
    looks[:, LOOKS.index("recolored")] = looks[:, LOOKS.index("recolored")].any()
    fields: Any = regions.astype(np.int32), sides, *facts.T, looks
    return Targets(*fields)


class Batches:
    """Gives each step's batch, in which half of the pairs are mirrored and half are swapped.

    A batch depends on the seed and its step alone, so a run resumes with no saved iterator.
    """

    def __init__(self, examples: Examples, features: FeatureCache, size: int, seed: int) -> None:
        self._examples, self._features, self._size, self._seed = examples, features, size, seed
        self._digests = list(examples)
        self._targets: dict[str, Targets] = {}

    def __call__(self, steps: range) -> Iterator[Batch]:
        order = training_order(self._digests, self._size, self._seed)

        def make(step: int) -> Batch:
            flips = np.random.default_rng([self._seed, step]).random((self._size, 2)) < 0.5
            return self._assemble(order(step), flips)

        return prefetch(make, steps, ahead=BATCHES_AHEAD)

    def in_order(self) -> Iterator[Batch]:
        """One pass over the pairs as they are. The first ones fill up the last batch."""
        for start in range(0, len(self._digests), self._size):
            rows = np.arange(start, start + self._size) % len(self._digests)
            yield self._assemble([self._digests[n] for n in rows], np.zeros((self._size, 2), bool))

    def _assemble(self, digests: list[str], flips: np.ndarray) -> Batch:
        def shard(rows: slice) -> Batch:
            pairs = map(self._pair, digests[rows], flips[rows])
            return jax.tree.map(lambda *x: np.stack(x), *pairs)

        return devices.assemble(self._size, shard, devices.by_batch())

    def _pair(self, digest: str, flips: np.ndarray) -> Batch:
        if digest not in self._targets:
            self._targets[digest] = targets(read_pair(self._examples[digest]))
        row, truth = self._features.read([digest])[0], self._targets[digest]
        pair: Any = row.reshape(2, -1, *row.shape[1:])
        if flips[0]:
            pair = inputs.mirrored(pair)
            truth = truth._replace(regions=truth.regions[:, ::-1], sides=truth.sides[:, ::-1])
        if flips[1]:
            types: Any = np.take(SWAPPED_TYPES, truth.types).astype(np.int32)
            pair = pair[::-1]
            truth = truth._replace(
                sides=truth.sides[..., ::-1], types=types, looks=truth.looks[::-1]
            )
        return Batch(pair, truth)
