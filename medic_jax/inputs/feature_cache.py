"""Image features on disk, extracted once for each image, extractor and size."""

import logging
import os
import zlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import numpy as np

from medic_jax.inputs.buffers import BufferPool
from medic_jax.inputs.row_reader import outgrows_memory, read_rows
from medic_jax.io import files
from medic_jax.plugins import origin_of
from medic_jax.runtime import exhaustion
from medic_jax.runtime.prefetch import prefetch
from medic_jax.runtime.progress import progress_bar

logger = logging.getLogger(__name__)

FORMAT_VERSION = 1

_CHECKSUM_BYTES = 4
_NO_CHECKSUM = bytes(_CHECKSUM_BYTES)
_CHUNK_BYTES = 2**23
# For rows that have no checksum: how many to extract again as a test, the relative error that
# another device's rounding may cause, and the run of zero bytes that suggests a lost disk block.
_SAMPLE, _TOLERANCE, _ZERO_RUN = 4, 0.05, 1024


class FeatureSource(Protocol):
    """Turns a dataset's files into features: an `Extractor`, or `StoredFeatures`."""

    identity: dict[str, Any]
    feature_shape: tuple[int, int, int]

    def load(self, contents: bytes, /) -> np.ndarray:
        """Decodes one file, on a background thread."""

    def __call__(self, batch: np.ndarray, /) -> np.ndarray:
        """Returns the float16 features of a stack of decoded files."""


class FeatureCache:
    """Three files: float16 rows, each row's image digest on a line, and each row's checksum.

    A row counts once its digest is written, which is after the row is on the disk. An
    interrupted extraction therefore resumes where it stopped, and readers need no lock.
    `add` verifies the rows, so that `read` does not have to.
    """

    def __init__(self, extractor: FeatureSource) -> None:
        self.extractor = extractor
        self._description = {
            "format_version": FORMAT_VERSION,
            "extractor": extractor.identity,
            "shape": extractor.feature_shape,
        }
        if origin := origin_of("features.extractor", extractor.identity.get("architecture", "")):
            self._description["code"] = origin.code.digest
        self.folder = files.cache_dir() / "features" / files.fingerprint(self._description)
        self._rows_file = self.folder / "features.f16"
        self._digests_file = self.folder / "digests.txt"
        self._checksums_file = self.folder / "checksums.crc32"
        self.feature_shape = extractor.feature_shape
        self.row_bytes = 2 * int(np.prod(extractor.feature_shape))
        self._rows: dict[str, int] = {}
        self._row_count = 0  # A damaged index may repeat a digest, so this can exceed len(_rows).
        self._verified: set[str] = set()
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
        """Extracts whichever of a split's `images`, given by digest, are missing or damaged."""
        description = f"Extracting {split} features"
        with exhaustion.writing_to(self.folder):
            self.missing(images)  # Reads the index.
            if damaged := self._find_damaged(images, batch_size, split):
                message = "The features of %d images in %s are damaged, and are extracted again."
                logger.warning(message, len(damaged), self.folder)
            with files.locked(self.folder):
                self._recover()
                missing = [digest for digest in images if digest not in self._rows]
                if stale := [digest for digest in damaged if digest in self._rows] + missing:
                    files.require_space(self.folder, len(missing) * self.row_bytes, description)
                    files.write_json(self.folder / "about.json", self._description)
                    self._store(images, stale, batch_size, description)
        self._verified.update(images)

    def read(self, digests: Sequence[str]) -> np.ndarray:
        """Returns the features [len(digests), H, W, C], reading only those rows."""
        features = self._buffers.empty((len(digests), *self.feature_shape), np.float16)
        rows = [self._rows[digest] for digest in digests]
        direct = outgrows_memory(self._working_set * self.row_bytes)
        read_rows(self._rows_file, rows, features, direct=direct)
        return features

    def _recover(self) -> None:
        """Reads the digests, and drops whatever an interrupted writer left half done."""
        for path in (self._rows_file, self._digests_file, self._checksums_file):
            path.touch()
        lines = self._digests_file.read_bytes().split(b"\n")[:-1]
        lines = lines[: self._rows_file.stat().st_size // self.row_bytes]
        _truncate(self._digests_file, sum(len(line) + 1 for line in lines))
        _truncate(self._rows_file, len(lines) * self.row_bytes)
        _truncate(self._checksums_file, len(lines) * _CHECKSUM_BYTES)
        self._rows = {line.decode(errors="replace"): row for row, line in enumerate(lines)}
        self._row_count = len(lines)

    def _find_damaged(self, images: Mapping[str, bytes], batch_size: int, split: str) -> list[str]:
        """Reads the rows of `images`, and returns the digests of those that cannot be trusted.

        Older caches have no checksums. Their rows get one if they look intact, and if a sample
        equals a new extraction.
        """
        digests = sorted(
            (digest for digest in images if digest in self._rows and digest not in self._verified),
            key=self._rows.__getitem__,
        )
        if not digests:
            return []
        stored = self._checksums_file.read_bytes().ljust(self._row_count * _CHECKSUM_BYTES, b"\0")
        table = np.frombuffer(stored, np.uint8, self._row_count * _CHECKSUM_BYTES)
        expected = {d: table.reshape(-1, _CHECKSUM_BYTES)[self._rows[d]].tobytes() for d in digests}

        def check(chunk: Sequence[str]) -> list[tuple[str, bytes]]:
            return [
                (digest, _checksum(digest, row))
                for digest, row in zip(chunk, self.read(chunk), strict=True)
                if expected[digest] != _NO_CHECKSUM or _looks_intact(row)
            ]

        chunks = _chunks(digests, max(1, _CHUNK_BYTES // self.row_bytes))
        actual: dict[str, bytes] = {}
        with progress_bar(f"Checking {split} features", len(digests), "image") as bar:
            for chunk, checksums in zip(chunks, prefetch(check, chunks, ahead=8), strict=True):
                actual.update(checksums)
                bar.update(len(chunk))
        older = [digest for digest in actual if expected[digest] == _NO_CHECKSUM]
        # A lost line of the index shifts all the rows after it, so the last rows reveal it.
        if older and self._equal_new_extraction(images, older[-_SAMPLE:], batch_size):
            expected |= {digest: actual[digest] for digest in older}
            self._write_checksums({digest: actual[digest] for digest in older})
        return [digest for digest in digests if actual.get(digest) != expected[digest]]

    def _equal_new_extraction(
        self, images: Mapping[str, bytes], digests: Sequence[str], batch_size: int
    ) -> bool:
        batches = [batch for _, batch in self._extract(images, digests, batch_size)]
        new = np.concatenate(batches).astype(np.float32)
        return all(
            np.linalg.norm(row - old) <= _TOLERANCE * np.linalg.norm(row)
            for row, old in zip(new, self.read(digests), strict=True)
        )

    def _extract(
        self, images: Mapping[str, bytes], digests: Sequence[str], batch_size: int
    ) -> Iterator[tuple[Sequence[str], np.ndarray]]:
        def load(chunk: Sequence[str]) -> tuple[Sequence[str], np.ndarray]:
            loaded = [self.extractor.load(images[digest]) for digest in chunk]
            padding = [np.zeros_like(loaded[0])] * (batch_size - len(loaded))
            return chunk, np.stack(loaded + padding)

        for chunk, batch in prefetch(load, _chunks(digests, batch_size), ahead=8):
            yield chunk, np.ascontiguousarray(self.extractor(batch)[: len(chunk)])

    def _store(
        self, images: Mapping[str, bytes], digests: Sequence[str], batch_size: int, description: str
    ) -> None:
        """Extracts `digests`. A damaged row is overwritten, and a new one is appended."""
        with (
            self._rows_file.open("r+b") as rows,
            self._digests_file.open("ab") as index,
            progress_bar(description, len(images), "image", len(images) - len(digests)) as bar,
        ):
            for chunk, batch in self._extract(images, digests, batch_size):
                new = [digest for digest in chunk if digest not in self._rows]
                self._rows.update({digest: row for row, digest in enumerate(new, self._row_count)})
                self._row_count += len(new)
                features = dict(zip(chunk, batch, strict=True))
                for digest, row in features.items():
                    rows.seek(self._rows[digest] * self.row_bytes)
                    rows.write(row.data)
                rows.flush()
                os.fsync(rows.fileno())
                self._write_checksums({d: _checksum(d, row) for d, row in features.items()})
                index.write("".join(f"{digest}\n" for digest in new).encode())
                index.flush()
                bar.update(len(chunk))

    def _write_checksums(self, checksums: Mapping[str, bytes]) -> None:
        with self._checksums_file.open("r+b") as file:
            for digest, checksum in checksums.items():
                file.seek(self._rows[digest] * _CHECKSUM_BYTES)
                file.write(checksum)


def _checksum(digest: str, row: np.ndarray) -> bytes:
    """Covers the digest too, so that a row under the wrong line of the index fails. Never zero."""
    return (zlib.crc32(row.data, zlib.crc32(digest.encode())) or 1).to_bytes(_CHECKSUM_BYTES)


def _looks_intact(row: np.ndarray) -> bool:
    return bool(np.isfinite(row).all()) and bytes(min(_ZERO_RUN, row.nbytes)) not in row.tobytes()


def _chunks(items: Sequence[str], size: int) -> list[Sequence[str]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def _truncate(path: Path, size: int) -> None:
    if path.stat().st_size > size:
        os.truncate(path, size)
