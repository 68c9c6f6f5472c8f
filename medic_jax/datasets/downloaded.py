"""The base builder for datasets whose pairs are image or feature files on disk."""

import abc
import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from medic_jax.datasets.archives import file_stamp
from medic_jax.datasets.builder import Example, PairBuilder, Skipped, describe_skipped
from medic_jax.datasets.records import SPLITS, file_reference
from medic_jax.errors import UserError
from medic_jax.io.images import read_image_bytes
from medic_jax.runtime.prefetch import prefetch

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, slots=True)
class SourcePair:
    """A pair as the annotations list it. A file that the download lacks is None."""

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
        skipped = []
        for pair in self.list_pairs(source):
            if reason := _skip_reason(pair):
                skipped.append(Skipped(pair.id, pair.split, reason))
            else:
                self._pairs[pair.split].append(pair)
        self.skipped = skipped
        self._check_completeness(source)
        self._check_one_kind_of_file(source)
        state = hashlib.sha256()
        for pair in self._all_pairs():
            stamps = [_stamp(file) for file in _files(pair)]
            state.update(ascii((pair.id, pair.split, pair.captions, pair.types, stamps)).encode())
        return state.hexdigest()

    def count(self, split: str) -> int:
        return len(self._pairs[split])

    def expected_bytes(self) -> int:
        return sum(file.stat().st_size for file in self._all_files() if not _is_feature_file(file))

    def sample_feature_file(self) -> Path | None:
        first = next(self._all_files())
        return first if _is_feature_file(first) else None

    def examples(self, split: str) -> Iterator[Example]:
        def read(pair: SourcePair) -> Example:
            before, after = map(_contents, _files(pair))
            return Example(pair.id, before, after, pair.captions, pair.types)

        return prefetch(read, self._pairs[split], ahead=32)

    def _all_pairs(self) -> Iterator[SourcePair]:
        return itertools.chain.from_iterable(self._pairs.values())

    def _all_files(self) -> Iterator[Path]:
        return (file for pair in self._all_pairs() for file in _files(pair))

    def _check_completeness(self, source: Path) -> None:
        listing = describe_skipped(self.skipped)
        total = len(self.skipped) + sum(map(self.count, SPLITS))
        report = f"Incomplete pairs, {len(self.skipped):,} of {total:,}:\n{listing}\n"
        if not self._pairs["train"]:
            raise UserError(
                f"{source} has no complete training pair. {report if listing else ''}"
                "Check that its annotations and images belong together."
            )
        if listing and self.settings.strict:
            raise UserError(
                f"{report}data.strict allows no incomplete pairs. Complete {source}, or skip them "
                "with --config.data.strict=False."
            )
        if listing:
            logger.warning("%sThey are left out; `medic prepare --json` lists them all.", report)

    def _check_one_kind_of_file(self, source: Path) -> None:
        samples = {_is_feature_file(file): file for file in self._all_files()}
        if len(samples) > 1:
            raise UserError(
                f"{source} mixes images ({samples[False]}) and features ({samples[True]}). "
                "Use one kind for all pairs."
            )


def _skip_reason(pair: SourcePair) -> str:
    """Returns why `pair` cannot be used, or an empty string if it can."""
    if not pair.before:
        return "no before image" if pair.after else "no images"
    if not pair.after:
        return "no after image"
    return "" if pair.captions else "no caption"


def _files(pair: SourcePair) -> list[Path]:
    return [file for file in (pair.before, pair.after) if file]


def _is_feature_file(file: Path) -> bool:
    return file.suffix.lower() == ".npy"


def _contents(file: Path) -> bytes:
    return file_reference(file) if _is_feature_file(file) else read_image_bytes(file)


def _stamp(file: Path) -> object:
    """Identifies an image by name, as it is copied, and a feature file by path, as it is not."""
    return file_reference(file) if _is_feature_file(file) else (file.name, file_stamp(file))
