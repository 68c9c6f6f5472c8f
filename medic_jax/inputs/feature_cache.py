"""Image features on disk, extracted once for each image, extractor and size."""

import os
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from medic_jax.inputs.buffers import BufferPool
from medic_jax.inputs.row_reader import outgrows_memory, read_rows
from medic_jax.io import files
from medic_jax.runtime.prefetch import prefetch
from medic_jax.runtime.progress import progress_bar

FORMAT_VERSION = 1


class FeatureSource(Protocol):
    """Turns a dataset's files into features: an `Extractor`, or `StoredFeatures`."""

    identity: dict[str, Any]
    feature_shape: tuple[int, int, int]

    def load(self, contents: bytes, /) -> np.ndarray:
        """Decodes one file, on a background thread."""

    def __call__(self, batch: np.ndarray, /) -> np.ndarray:
        """Returns the float16 features of a stack of decoded files."""


class FeatureCache:
    """A cache in two append-only files: float16 rows, and each row's image digest on a line.

    A row counts once its digest is written, which is after the row is on the disk. An
    interrupted extraction therefore resumes where it stopped, and readers need no lock.
    """

    def __init__(self, extractor: FeatureSource) -> None:
        self._extractor = extractor
        self._description = {
            "format_version": FORMAT_VERSION,
            "extractor": extractor.identity,
            "shape": extractor.feature_shape,
        }
        self.folder = files.cache_dir() / "features" / files.fingerprint(self._description)
        self._rows_file = self.folder / "features.f16"
        self._digests_file = self.folder / "digests.txt"
        self.feature_shape = extractor.feature_shape
        self.row_bytes = 2 * int(np.prod(extractor.feature_shape))
        self._rows: dict[str, int] = {}
        self._working_set = 0  # The most images asked about at once; the file may hold others too.
        self._buffers = BufferPool(most_idle=64)

    def missing(self, digests: Iterable[str]) -> list[str]:
        with files.locked(self.folder):
            self._recover()
        distinct = dict.fromkeys(digests)
        self._working_set = max(self._working_set, len(distinct))
        return [digest for digest in distinct if digest not in self._rows]

    def require_space(self, splits: Iterable[Iterable[str]]) -> None:
        """Raises a UserError unless the disk has room for the missing features of all `splits`."""
        missing = self.missing(digest for digests in splits for digest in digests)
        purpose = f"Extracting the features of {len(missing):,} images"
        files.require_space(self.folder, len(missing) * self.row_bytes, purpose)

    def add(self, images: Mapping[str, bytes], batch_size: int, split: str) -> None:
        """Extracts whichever of a split's `images`, given by digest, the cache lacks."""
        description = f"Extracting {split} features"
        with files.locked(self.folder):
            self._recover()
            if missing := [digest for digest in images if digest not in self._rows]:
                files.require_space(self.folder, len(missing) * self.row_bytes, description)
                files.write_json(self.folder / "about.json", self._description)
                self._extract(images, missing, batch_size, description)

    def read(self, digests: Sequence[str]) -> np.ndarray:
        """Returns the features [len(digests), H, W, C], reading only those rows."""
        features = self._buffers.empty((len(digests), *self.feature_shape), np.float16)
        rows = [self._rows[digest] for digest in digests]
        direct = outgrows_memory(self._working_set * self.row_bytes)
        read_rows(self._rows_file, rows, features, direct=direct)
        return features

    def _recover(self) -> None:
        """Reads the digests, and drops whatever an interrupted writer left half done."""
        self._rows_file.touch()
        self._digests_file.touch()
        lines = self._digests_file.read_bytes().split(b"\n")[:-1]
        lines = lines[: self._rows_file.stat().st_size // self.row_bytes]
        _truncate(self._digests_file, sum(len(line) + 1 for line in lines))
        _truncate(self._rows_file, len(lines) * self.row_bytes)
        self._rows = {line.decode(): row for row, line in enumerate(lines)}

    def _extract(
        self, images: Mapping[str, bytes], missing: Sequence[str], batch_size: int, description: str
    ) -> None:
        def load(digests: Sequence[str]) -> tuple[Sequence[str], np.ndarray]:
            loaded = [self._extractor.load(images[digest]) for digest in digests]
            padding = [np.zeros_like(loaded[0])] * (batch_size - len(loaded))
            return digests, np.stack(loaded + padding)

        batches = [missing[at : at + batch_size] for at in range(0, len(missing), batch_size)]
        with (
            self._rows_file.open("ab") as rows,
            self._digests_file.open("ab", buffering=0) as index,
            progress_bar(description, len(images), "image", len(images) - len(missing)) as bar,
        ):
            for digests, batch in prefetch(load, batches, ahead=8):
                rows.write(self._extractor(batch)[: len(digests)].tobytes())
                rows.flush()
                os.fsync(rows.fileno())
                index.write("".join(f"{digest}\n" for digest in digests).encode())
                self._rows.update({d: row for row, d in enumerate(digests, len(self._rows))})
                bar.update(len(digests))


def _truncate(path: Path, size: int) -> None:
    if path.stat().st_size > size:
        os.truncate(path, size)
