"""What every dataset looks like once it is prepared."""

import dataclasses
import functools
import itertools
import json
from collections.abc import Mapping
from pathlib import Path

from medic_jax.labeling.rules import pair_type
from medic_jax.labeling.sentences import merge_types
from medic_jax.text.taxonomy import Taxonomy, Types

SPLITS = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True)
class Record:
    """One pair.

    Attributes:
        caption_types: For each caption, the names of its types; none if they are unknown.
        before, after: Digests of the two image files. They key the images and their features,
            so new captions or labels never cause an extraction.
        relabelled: What an ablation has training take for its types, if anything.
    """

    id: str
    captions: tuple[str, ...]
    caption_types: tuple[Types, ...]
    before: str
    after: str
    relabelled: Types = ()

    @functools.cached_property
    def type(self) -> str | None:
        """The most frequent type of the captions, if any is known."""
        return pair_type(self.caption_types)

    @functools.cached_property
    def types(self) -> Types:
        """Every type of the captions, the first stated first. No change stands only alone."""
        return merge_types(itertools.chain.from_iterable(self.caption_types))

    def true_types(self, taxonomy: Taxonomy) -> Types:
        """What a model of `taxonomy` is judged by: `types` if it is multi-change, else `type`."""
        if taxonomy.multi_change:
            return self.types
        return (self.type,) if self.type else ()

    def labels(self, taxonomy: Taxonomy) -> Types:
        """What a model of `taxonomy` is trained on."""
        return self.relabelled or self.true_types(taxonomy)


@dataclasses.dataclass(frozen=True)
class Split:
    records: tuple[Record, ...]
    images: Mapping[str, bytes]  # Each file's contents by its digest, read on demand.


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Every split in `SPLITS` is present. Only the training split is sure to have pairs."""

    taxonomy: Taxonomy  # The model's. An ablation may leave pairs of a type that it lacks.
    labeller: str  # The rules that read types from its captions; empty if none can.
    splits: Mapping[str, Split]


def file_reference(path: Path) -> bytes:
    """Stands for a file of features, too large to copy, and changes whenever the file does."""
    status = path.stat()
    return json.dumps([str(path), status.st_size, status.st_mtime_ns]).encode()


def referenced_file(reference: bytes) -> Path:
    return Path(json.loads(reference)[0])
