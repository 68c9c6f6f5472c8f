"""What every dataset looks like once it is prepared."""

import dataclasses
import functools
import json
from collections.abc import Mapping
from pathlib import Path

from medic_jax.labeling.rules import pair_type
from medic_jax.taxonomy import Taxonomy

SPLITS = ("train", "validation", "test")


@dataclasses.dataclass(frozen=True)
class Record:
    """One pair.

    Attributes:
        caption_types: For each caption, the names of its types; none if they are unknown.
        before, after: Digests of the two image files. They key the images and their features,
            so new captions or labels never cause an extraction.
    """

    id: str
    captions: tuple[str, ...]
    caption_types: tuple[tuple[str, ...], ...]
    before: str
    after: str

    @functools.cached_property
    def type(self) -> str | None:
        """The most frequent type of the captions, if any is known."""
        return pair_type(self.caption_types)


@dataclasses.dataclass(frozen=True)
class Split:
    records: tuple[Record, ...]
    images: Mapping[str, bytes]  # Each file's contents by its digest, read on demand.


@dataclasses.dataclass(frozen=True)
class Dataset:
    """Every split in `SPLITS` is present. Only the training split is sure to have pairs."""

    taxonomy: Taxonomy
    labeller: str  # The rules that read types from its captions; empty if none can.
    splits: Mapping[str, Split]


def file_reference(path: Path) -> bytes:
    """Stands for a file of features, too large to copy, and changes whenever the file does."""
    status = path.stat()
    return json.dumps([str(path), status.st_size, status.st_mtime_ns]).encode()


def referenced_file(reference: bytes) -> Path:
    return Path(json.loads(reference)[0])
