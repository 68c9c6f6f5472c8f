"""`features.align`: a dataset whose before images are registered onto their after images."""

import dataclasses
from collections.abc import Iterator, Mapping

import numpy as np

from medic_jax.config.settings import FeatureSettings
from medic_jax.datasets.records import Dataset, Split
from medic_jax.io.images import encode_png, load_image
from medic_jax.vision import alignment


def align_dataset(dataset: Dataset, settings: FeatureSettings) -> Dataset:
    """Aligns images lazily, as they are read, so those with cached features are never aligned."""
    if not settings.align:
        return dataset
    splits = {}
    for name, split in dataset.splits.items():
        # A key starts with the image's own digest, which is how later runs recognise the pair.
        records = tuple(
            dataclasses.replace(r, before=f"{r.before}-onto-{r.after}-{alignment.VERSION}")
            for r in split.records
        )
        sources = {
            key: digests
            for old, new in zip(split.records, records, strict=True)
            for key, digests in ((new.before, (old.before, old.after)), (new.after, (old.after,)))
        }
        splits[name] = Split(records, _AlignedImages(split.images, sources))
    return dataclasses.replace(dataset, splits=splits)


class _AlignedImages(Mapping[str, bytes]):
    def __init__(self, files: Mapping[str, bytes], sources: Mapping[str, tuple[str, ...]]) -> None:
        self._files, self._sources = files, sources

    def __getitem__(self, key: str) -> bytes:
        image, *onto = (self._files[digest] for digest in self._sources[key])
        if not onto:
            return image
        return encode_png(np.asarray(alignment.align(load_image(image), load_image(onto[0]))))

    def __iter__(self) -> Iterator[str]:
        return iter(self._sources)

    def __len__(self) -> int:
        return len(self._sources)
