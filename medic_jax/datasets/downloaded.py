"""What the builders of downloaded datasets share: pairs of image files on disk."""

import abc
import dataclasses
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from medic_jax.datasets.builder import Example, PairBuilder
from medic_jax.datasets.records import SPLITS, file_reference
from medic_jax.errors import UserError, abridge
from medic_jax.images import read_image_bytes
from medic_jax.prefetch import prefetch

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class SourcePair:
    """A pair as the annotations list it. An image that the download lacks is None."""

    id: str
    split: str
    before: Path | None
    after: Path | None
    captions: tuple[str, ...]
    types: tuple[str, ...] = ()


class DownloadedBuilder(PairBuilder):
    """Builds from `data.source`. Pairs that lack a file or a caption are reported and left out."""

    @abc.abstractmethod
    def list_pairs(self, source: Path) -> Sequence[SourcePair]:
        """Reads the annotations, without opening an image."""

    def inspect_source(self) -> Any:
        source = Path(self.settings.source)
        self._pairs: dict[str, list[SourcePair]] = {split: [] for split in SPLITS}
        incomplete = []
        for pair in self.list_pairs(source):
            if pair.before and pair.after and pair.captions:
                self._pairs[pair.split].append(pair)
            else:
                incomplete.append(pair.id)
        lacking = f"{len(incomplete):,} pairs lack an image or a caption: {abridge(incomplete)}"
        if not self._pairs["train"]:
            cause = f" {lacking}. Check the download." if incomplete else ""
            raise UserError(f"{source} has no complete training pair.{cause}")
        if incomplete:
            logger.warning("%s. They are left out.", lacking)
        return [
            (pair.id, pair.split, pair.captions, pair.types, [_stamp(f) for f in _files(pair)])
            for pairs in self._pairs.values()
            for pair in pairs
        ]

    def count(self, split: str) -> int:
        return len(self._pairs[split])

    def expected_bytes(self) -> int:
        pairs = (pair for split in self._pairs.values() for pair in split)
        return sum(file.stat().st_size for pair in pairs for file in _files(pair))

    def examples(self, split: str) -> Iterator[Example]:
        def read(pair: SourcePair) -> Example:
            before, after = map(_contents, _files(pair))
            return Example(pair.id, before, after, pair.captions, pair.types)

        return prefetch(read, self._pairs[split], ahead=32)


def _files(pair: SourcePair) -> list[Path]:
    return [file for file in (pair.before, pair.after) if file]


def _contents(file: Path) -> bytes:
    return file_reference(file) if file.suffix.lower() == ".npy" else read_image_bytes(file)


def _stamp(file: Path) -> tuple[int, int]:
    status = file.stat()
    return status.st_size, status.st_mtime_ns
