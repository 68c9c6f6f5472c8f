"""A dataset whose TIFFs and 16-bit images are read with one `Scaling`, and how a run chooses it."""

import dataclasses
import logging
import random
from collections.abc import Iterator, Mapping

import numpy as np

from medic_jax.datasets.records import Dataset, Record, Split
from medic_jax.io import files, scaling
from medic_jax.io.images import encode_png, has_profile, is_ordinary
from medic_jax.io.rasters import Raster, fit_range
from medic_jax.io.scaling import Scaling
from medic_jax.io.sources import Named
from medic_jax.runtime.progress import progress_bar

logger = logging.getLogger(__name__)

_FITTED_IMAGES, _FITTED_PIXELS = 256, 2**14
_SIDES = "before", "after"


def choose_scaling(dataset: Dataset, wanted: Scaling, inherited: Scaling) -> Scaling:
    """A new run's scaling: as `wanted`, or as in the model that it starts from, or else fitted."""
    bands = wanted.bands or inherited.bands
    limits = wanted.value_range or (inherited.value_range if bands == inherited.bands else ())
    chosen, train = Scaling(bands, limits, true_colors=True), dataset.splits["train"]
    unusual = _unusual_images(train, chosen)
    if not unusual and (wanted.bands or wanted.value_range):
        logger.warning(
            "features.bands and features.value_range apply only to TIFFs and 16-bit images, and "
            "the training split has none."
        )
    if limits or not unusual:
        return chosen
    names = {getattr(r, side): _name(r, side) for r in train.records for side in _SIDES}
    digests = [digest for digest in names if digest in unusual]
    digests = random.Random(0).sample(digests, min(len(digests), _FITTED_IMAGES))
    decoded = (chosen.decode(train.images[digest], names[digest]) for digest in digests)
    samples = [x.sample(_FITTED_PIXELS) for x in decoded if isinstance(x, Raster)]
    if not any(sample.size for sample in samples):
        return chosen
    limits = fit_range(samples)
    logger.info("From the training images, %g is black and %g is white.", *limits)
    if inherited.legacy:
        logger.warning(
            "The starting model stores no value range. If it was trained on such images, give "
            "their range as features.value_range: it was (0, 65535) for 16 bits."
        )
    return dataclasses.replace(chosen, value_range=limits)


def scale_dataset(dataset: Dataset, chosen: Scaling) -> Dataset:
    """Images are scaled only when they are read. Ordinary pictures keep their cached features."""
    splits = {name: _scale_split(split, chosen) for name, split in dataset.splits.items()}
    return dataclasses.replace(dataset, splits=splits)


def _scale_split(split: Split, chosen: Scaling) -> Split:
    unusual = set() if chosen.legacy else _unusual_images(split, chosen)
    if not (unusual or chosen.legacy):
        return split

    def key(record: Record, side: str) -> str:
        if (digest := getattr(record, side)) not in unusual:
            return str(digest)
        # A key starts with the image's own digest, which is how later runs recognise the pair.
        limits = chosen.value_range or (record.before, record.after)
        return f"{digest}-{files.fingerprint([*_reader(chosen), chosen.bands, limits])}"

    records = tuple(
        dataclasses.replace(r, before=key(r, "before"), after=key(r, "after"))
        for r in split.records
    )
    places = {
        getattr(new, side): (old, side)
        for old, new in zip(split.records, records, strict=True)
        for side in _SIDES
    }
    return Split(records, _ScaledImages(split.images, places, chosen))


@dataclasses.dataclass(frozen=True, eq=False)
class _ScaledImages(Mapping[str, bytes]):
    contents: Mapping[str, bytes]
    places: Mapping[str, tuple[Record, str]]
    scaling: Scaling

    def __getitem__(self, key: str) -> bytes:
        record, side = self.places[key]
        if not _is_unusual(own := self.contents[getattr(record, side)], self.scaling):
            return own
        sides = [side] if self.scaling.value_range or self.scaling.legacy else _SIDES
        sources = (own if x == side else self.contents[getattr(record, x)] for x in sides)
        loaded = self.scaling.load(*map(Named, sources, (_name(record, x) for x in sides)))
        return encode_png(np.asarray(loaded[sides.index(side)]))

    def __iter__(self) -> Iterator[str]:
        return iter(self.places)

    def __len__(self) -> int:
        return len(self.places)


def _reader(chosen: Scaling) -> list[object]:
    """Names the way of reading in the cache's keys."""
    return [scaling.VERSION, "true_colors"] if chosen.true_colors else [scaling.VERSION]


def _is_unusual(contents: bytes, chosen: Scaling) -> bool:
    return not is_ordinary(contents) or (chosen.true_colors and has_profile(contents))


def _unusual_images(split: Split, chosen: Scaling) -> set[str]:
    """The digests of the images that scaling may affect. They are cached, as all must be read."""
    key = files.fingerprint([*_reader(chosen), list(split.images)])
    path = files.cache_dir() / "image_formats" / f"{key}.json"
    if not path.exists():
        unusual = []
        with progress_bar("Checking image formats", len(split.images), "image") as bar:
            for digest, contents in split.images.items():
                unusual += [digest] if _is_unusual(contents, chosen) else []
                bar.update()
        files.write_json(path, unusual)
    return set(files.read_json(path))


def _name(record: Record, side: str) -> str:
    return f"The {side} image of pair {record.id}"
