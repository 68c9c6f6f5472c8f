"""The base builder for datasets whose pairs are image or feature files on disk."""

import abc
import dataclasses
import hashlib
import itertools
import logging
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from medic_jax.datasets.archives import file_stamp
from medic_jax.datasets.builder import Example, PairBuilder, Skipped, describe_skipped
from medic_jax.datasets.decoded import read_checked
from medic_jax.datasets.records import SPLITS, Split, file_reference
from medic_jax.errors import UserError, unknown_choice
from medic_jax.runtime.prefetch import prefetch

logger = logging.getLogger(__name__)

_UNREADABLE = "an unreadable image"


@dataclasses.dataclass(frozen=True, slots=True)
class SourcePair:
    """A pair as the annotations list it. A file that the download lacks may be None."""

    id: str
    split: str
    before: Path | None
    after: Path | None
    captions: tuple[str, ...]
    types: tuple[str, ...] = ()


class DownloadedBuilder(PairBuilder):
    """Builds from `data.source`. Incomplete and unreadable pairs are reported and left out."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = "It should hold the dataset's images and annotations."

    @abc.abstractmethod
    def list_pairs(self, source: Path) -> Sequence[SourcePair]:
        """Reads the annotations, without opening an image."""

    def inspect_source(self) -> Any:
        source = Path(self.settings.source)
        self._pairs: dict[str, list[SourcePair]] = {split: [] for split in SPLITS}
        skipped = []
        for pair in self.list_pairs(source):
            self._check_fields(pair)
            if reason := _skip_reason(pair, self.settings.reader_version):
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
            try:
                before, after = map(_contents, _files(pair))
            except UserError:  # `prepare` reports all such pairs together.
                before = after = b""
            return Example(pair.id, before, after, pair.captions, pair.types)

        return prefetch(read, self._pairs[split], ahead=32)

    def prepare(self) -> dict[str, Split]:
        """Also lists the images that cannot be read, whose pairs are left out."""
        splits = super().prepare()
        if pairs := self._unreadable_pairs():
            self._report_unreadable(pairs, _read_errors(pairs), len(splits["train"].records))
        return splits

    def _find_source(self, manual_dir: str | os.PathLike[str] | None, default: Path) -> None:
        """Checks the images before writing, since a TFDS reader cannot skip an empty pair."""
        super()._find_source(manual_dir or self.settings.source or default, default)
        errors = _read_errors(list(self._all_pairs()))
        if pairs := [x for x in self._all_pairs() if not errors.keys().isdisjoint(_files(x))]:
            for listed in self._pairs.values():
                listed[:] = [pair for pair in listed if errors.keys().isdisjoint(_files(pair))]
            self._report_unreadable(pairs, errors, self.count("train"))

    def _report_unreadable(
        self, pairs: Sequence[SourcePair], errors: Mapping[Path, str], training_pairs: int
    ) -> None:
        self.unreadable = list(errors.values())
        self.skipped = [
            *(pair for pair in self.skipped if pair.reason != _UNREADABLE),
            *(Skipped(pair.id, pair.split, _UNREADABLE) for pair in pairs),
        ]
        report = _describe_unreadable(self.unreadable)
        if not training_pairs:
            raise UserError(f"{report}No training pair is left. Replace these images.")
        if self.settings.strict:
            raise self._strict_error(report)
        logger.warning("%sPairs left out for this reason: %d.", report, len(pairs))

    def _is_outdated(self) -> bool:
        """An unchanged image may have become readable, for example after a network fault."""
        pairs = self._unreadable_pairs()
        errors = _read_errors(pairs)
        return any(errors.keys().isdisjoint(_files(pair)) for pair in pairs)

    def _unreadable_pairs(self) -> list[SourcePair]:
        return [self._pairs[split][at] for split in SPLITS for at in self._empty_positions(split)]

    def _strict_error(self, report: str) -> UserError:
        return UserError(
            f"{report}data.strict allows no incomplete pairs. Complete {self.settings.source}, or "
            "skip them with --config.data.strict=False."
        )

    def _all_pairs(self) -> Iterator[SourcePair]:
        return itertools.chain.from_iterable(self._pairs.values())

    def _all_files(self) -> Iterator[Path]:
        return (file for pair in self._all_pairs() for file in _files(pair))

    def _check_fields(self, pair: SourcePair) -> None:
        """Catches the slips of a new builder, which would otherwise fail later or not at all."""
        if pair.split not in SPLITS:
            raise unknown_choice(f"split of pair {pair.id}", pair.split, SPLITS)
        if any(isinstance(field, str) for field in (pair.captions, pair.types)):
            raise UserError(f"Give the captions and the types of pair {pair.id} as tuples.")
        for name in set(pair.types).difference(self.taxonomy.names):
            raise unknown_choice(f"change type of pair {pair.id}", name, self.taxonomy.names)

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
            logger.info("Some pairs are incomplete. Checking the images of the others.")
            errors = _read_errors(list(self._all_pairs()))
            raise self._strict_error(report + _describe_unreadable(list(errors.values())))
        if listing:
            logger.warning("%sThey are left out; `medic prepare --json` lists them all.", report)

    def _check_one_kind_of_file(self, source: Path) -> None:
        samples = {_is_feature_file(file): file for file in self._all_files()}
        if len(samples) > 1:
            raise UserError(
                f"{source} mixes images ({samples[False]}) and features ({samples[True]}). "
                "Use one kind for all pairs."
            )


def _skip_reason(pair: SourcePair, version: int) -> str:
    """Returns why `pair` cannot be used, or an empty string if it can."""
    has_before, has_after = (file and file.exists() for file in (pair.before, pair.after))
    if not has_before:
        return "no before image" if has_after else "no images"
    if not has_after:
        return "no after image"
    if version < 4 and (
        tiffs := [x for x in _files(pair) if x.suffix.lower() in (".tif", ".tiff")]
    ):
        from medic_jax.io.tiff import is_newly_readable  # tifffile is slow to import.

        if any(map(is_newly_readable, tiffs)):
            return "a TIFF that only a new run reads"
    return "" if pair.captions else "no caption"


def _files(pair: SourcePair) -> list[Path]:
    return [file for file in (pair.before, pair.after) if file]


def _is_feature_file(file: Path) -> bool:
    return file.suffix.lower() == ".npy"


def _contents(file: Path) -> bytes:
    return file_reference(file) if _is_feature_file(file) else read_checked(file)


def _read_errors(pairs: Sequence[SourcePair]) -> dict[Path, str]:
    """Reads the files of `pairs`, and returns the error of each one that fails."""

    def read_error(file: Path) -> str:
        try:
            _contents(file)
        except UserError as error:
            return str(error)
        return ""

    paths = list(dict.fromkeys(file for pair in pairs for file in _files(pair)))
    errors = prefetch(read_error, paths, ahead=32) if paths else ()
    return {file: error for file, error in zip(paths, errors, strict=True) if error}


def _describe_unreadable(errors: Sequence[str]) -> str:
    listing = "".join(f"  {error}\n" for error in errors)
    return listing and f"Unreadable images, {len(errors):,}:\n{listing}"


def _stamp(file: Path) -> object:
    """Identifies an image by name, as it is copied, and a feature file by path, as it is not."""
    return file_reference(file) if _is_feature_file(file) else (file.name, file_stamp(file))
