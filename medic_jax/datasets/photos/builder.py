"""The TFDS builder of the generated pairs."""

import dataclasses
import functools
import io
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

from medic_jax.datasets.builder import Example, PairBuilder
from medic_jax.datasets.layout import IMAGE_SUFFIXES
from medic_jax.datasets.photos.library import Library
from medic_jax.datasets.photos.pairs import Change, Pair, sample_pair
from medic_jax.datasets.records import SPLITS
from medic_jax.errors import UserError
from medic_jax.io.images import encode_png
from medic_jax.runtime.prefetch import prefetch
from medic_jax.text.taxonomy import NO_CHANGE, PHOTOS

GENERATOR_VERSION = 1  # Raise it whenever the same seed gives other pairs.

_BYTES_PER_PAIR = 70_000
_VERBS = {
    "add": "appeared",
    "drop": "disappeared",
    "move": "moved",
    "color": "changed color",
    "texture": "changed texture",
    "replace": "replaced something",
}


@dataclasses.dataclass(frozen=True)
class _MaskedExample(Example):
    masks: bytes = b""  # One PNG file, with the before picture's mask above the after picture's.
    facts: str = ""  # The other fields of `Pair`, as JSON.


class Photos(PairBuilder):
    """Generated pairs with exact masks, types and nouns, from a folder of pictures or drawn."""

    taxonomy = dataclasses.replace(PHOTOS, multi_change=True)
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Give a folder of any photographs, or none for drawn scenes."

    def inspect_source(self) -> Any:
        sizes = [(path.as_posix(), (self._folder / path).stat().st_size) for path in self._paths]
        return [GENERATOR_VERSION, dataclasses.asdict(self.settings.photos), sizes]

    def count(self, split: str) -> int:
        return getattr(self.settings.photos, "pairs" if split == "train" else f"{split}_pairs")

    def expected_bytes(self) -> int:
        return _BYTES_PER_PAIR * sum(map(self.count, SPLITS))

    def examples(self, split: str) -> Iterator[Example]:
        library = Library(self._folder, self._paths, split)

        def generate(index: int) -> Example:
            rng = np.random.default_rng([self.settings.photos.seed, SPLITS.index(split), index])
            return _encode(f"{split}_{index}", sample_pair(rng, library), rng)

        return prefetch(generate, range(self.count(split)), ahead=16)

    @property
    def _folder(self) -> Path:
        return Path(self.settings.source)

    @functools.cached_property
    def _paths(self) -> list[Path]:
        if not self.settings.source:
            return []
        found = (path.relative_to(self._folder) for path in self._folder.rglob("*"))
        paths = sorted(
            path
            for path in found
            if path.name.lower().endswith(IMAGE_SUFFIXES)
            and not any(part.startswith(".") for part in path.parts)
        )
        if not paths:
            raise UserError(
                f"{self._folder} is not a folder with pictures in it. Name one in data.source, or "
                "leave that empty to train on drawn scenes alone."
            )
        return paths

    def _features(self) -> dict[str, Any]:
        features, masks = super()._features(), tfds.features.Tensor(shape=(), dtype=np.str_)
        return {**features, "masks": masks, "facts": tfds.features.Text()}


def read_pair(example: dict[str, Any]) -> Pair:
    """Decodes an example of `Photos.as_data_source`."""
    before, after, masks = (
        np.asarray(Image.open(io.BytesIO(example[name]))) for name in ("before", "after", "masks")
    )
    facts = json.loads(example["facts"])
    return Pair(
        pictures=np.stack([before, after]),
        masks=np.stack(np.split(masks, 2)),
        changes=tuple(Change(*change) for change in facts["changes"]),
        homography=np.array(facts["homography"]),
        looks=(tuple(facts["looks"][0]), tuple(facts["looks"][1])),
        camera=facts["camera"],
    )


def _encode(id: str, pair: Pair, rng: np.random.Generator) -> Example:
    """Compression is one more thing to ignore, so each picture may get a quality of its own."""
    qualities = rng.integers(35, 99, 2) if rng.random() < 0.3 else [rng.integers(75, 99)] * 2
    files = [io.BytesIO(), io.BytesIO()]
    for picture, file, quality in zip(pair.pictures, files, qualities, strict=True):
        Image.fromarray(picture).save(file, "JPEG", quality=int(quality))
    clauses = dict.fromkeys(f"the {x.noun or 'object'} has {_VERBS[x.type]}" for x in pair.changes)
    facts = {name: getattr(pair, name) for name in ("changes", "looks", "camera")}
    return _MaskedExample(
        id,
        files[0].getvalue(),
        files[1].getvalue(),
        captions=(". ".join(clauses) or "nothing has changed",),
        types=tuple(dict.fromkeys(x.type for x in pair.changes)) or (NO_CHANGE,),
        masks=encode_png(np.concatenate(pair.masks)),
        facts=json.dumps({**facts, "homography": pair.homography.tolist()}),
    )
