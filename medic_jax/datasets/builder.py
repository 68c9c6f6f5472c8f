"""The TFDS builder that every dataset extends. It needs no TensorFlow."""

import abc
import dataclasses
import functools
import hashlib
import itertools
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
import tensorflow_datasets as tfds
from tensorflow_datasets.core.decode import DeserializeMethod

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.decoding import Picture, as_tf_data
from medic_jax.datasets.judge import Judge
from medic_jax.datasets.records import SPLITS, Record, Split
from medic_jax.errors import abridge
from medic_jax.io import files
from medic_jax.runtime import exhaustion
from medic_jax.runtime.progress import progress_bar
from medic_jax.text.taxonomy import Taxonomy

# TFDS holds a shard in memory while it writes it.
PAIRS_PER_SHARD = 512


@dataclasses.dataclass(frozen=True)
class Example:
    """A pair to be written. Each side is a validated image file or a `file_reference`.

    Both sides are empty if an image is unreadable. Such a pair is stored, but never opened.
    """

    id: str
    before: bytes
    after: bytes
    captions: tuple[str, ...]
    types: tuple[str, ...] = ()  # Only those that the dataset itself states.


@dataclasses.dataclass(frozen=True, slots=True)
class Skipped:
    """A pair that the source lists, but that is left out."""

    id: str
    split: str
    reason: str


def describe_skipped(skipped: Sequence[Skipped]) -> str:
    """Returns one line per reason for skipping, with its count and first ids."""
    ids: dict[str, list[str]] = {}
    for pair in skipped:
        ids.setdefault(pair.reason, []).append(pair.id)
    return "\n".join(f"  {len(ids[why]):,} with {why}: {abridge(ids[why])}" for why in ids)


class PairBuilder(tfds.core.dataset_builder.ShardBasedBuilder):
    """Writes pairs in order, by default as ArrayRecord files.

    This is shard-based because TFDS's usual builder needs TensorFlow once a split passes 1 GB.
    The text of each pair is also kept in the metadata, to be read without the images.

    Attributes:
        VERSION: The format version. Raise it when the same source would give other examples.
        labeller: The name of the rules that infer types from this dataset's captions, if any.
        max_unmatched_share: The share of captions that may match no rule.
        skipped: The pairs that `inspect_source` or `prepare` left out.
        unreadable: What is wrong with each image that `prepare` could not read.
    """

    VERSION = tfds.core.Version("1.0.0")
    taxonomy: Taxonomy
    labeller = ""
    homepage = ""
    citation = ""
    max_unmatched_share = 1.0
    skipped: Sequence[Skipped] = ()
    unreadable: Sequence[str] = ()

    def __init__(
        self, *, settings: DataSettings | None = None, for_run: bool = False, **kwargs: Any
    ) -> None:
        """Takes TFDS's arguments, such as `data_dir` and `file_format`, and two of its own.

        Args:
            settings: The data settings, such as sizes. Each choice gets its own folder.
            for_run: Whether to inspect `settings.source` now, and use the cache folder that its
                fingerprint names. Examples then hold image files, which a run decodes itself.
        """
        self.settings, self._for_run = settings or DataSettings(name=self.name), for_run
        if for_run:
            kwargs["data_dir"] = files.cache_dir() / "datasets"
            kwargs["config"] = _config_for(self.settings.cache_key(self.inspect_source()))
        elif settings:  # Without the defaults, the folder stays when a release adds a setting.
            adapter = pydantic.TypeAdapter(type(settings))
            kwargs["config"] = _config_for(adapter.dump_python(settings, exclude_defaults=True))
        super().__init__(**kwargs)
        self._original_state |= {"settings": settings, "for_run": for_run}  # For pickling.
        if not (kwargs.get("file_format") or self.info.splits):  # TFRecord needs TensorFlow.
            self.info.set_file_format("array_record", override=True)

    @abc.abstractmethod
    def inspect_source(self) -> Any:
        """Checks the source quickly. Returns a JSON value that changes whenever the source does."""

    @abc.abstractmethod
    def count(self, split: str) -> int:
        """Returns the number of examples in `split`."""

    @abc.abstractmethod
    def examples(self, split: str) -> Iterator[Example]:
        """Yields the examples of `split`, always in the same order."""

    def expected_bytes(self) -> int:
        """Returns the disk space that preparing takes, or 0 if that is not known in advance."""
        return 0

    def sample_feature_file(self) -> Path | None:
        """Returns one `.npy` file of the source, if it holds features instead of images."""
        return None

    def cross_check(self, records: Sequence[Record]) -> str:
        """Returns a table to log, of the types against those the dataset is known to have."""
        return ""

    def judge(self, split: str, records: Sequence[Record]) -> Judge | None:
        """Returns a judge of captions of `records`, or None if only references can tell."""
        return None

    def swap_distractors(self, records: Sequence[Record]) -> tuple[Record, ...]:
        """Returns the pairs with each scene's two unchanged images exchanged, if there are two."""
        return ()

    def prepare(self) -> dict[str, Split]:
        """Builds a run's dataset unless it is in the cache, and opens it."""
        folder = Path(self.data_dir).parent
        with exhaustion.writing_to(folder), files.locked(folder):
            if self.is_prepared():
                if not self.info.metadata:  # Another process built it while we waited.
                    self.info.read_from_directory(self.data_dir)
                if self._is_outdated():
                    Path(self.data_dir).rename(folder / "incomplete")
            if not self.is_prepared():
                for abandoned in folder.glob("*incomplete*"):
                    shutil.rmtree(abandoned)
                files.require_space(folder, self.expected_bytes(), f"Preparing {self.name}")
                offline = tfds.download.DownloadConfig(try_download_gcs=False)
                self.download_and_prepare(download_config=offline)
        return {split: self._open(split) for split in SPLITS}

    def _is_outdated(self) -> bool:
        """Checks whether the cached dataset must be built again, though its source is the same."""
        return False

    def _empty_positions(self, split: str) -> list[int]:
        """Returns the positions of the pairs that were stored without their images."""
        entries, empty = self.info.metadata.get(split, ()), _digest(b"")
        return [position for position, entry in enumerate(entries) if entry["before"] == empty]

    def _log_download_bytes(self) -> None:
        """Prints nothing: TFDS would write to standard output, which `--json` needs."""

    _log_download_done = _log_download_bytes

    def _features(self) -> dict[str, Any]:
        """Describes each field of the examples."""
        text = tfds.features.Text()
        file = tfds.features.Tensor(shape=(), dtype=np.str_) if self._for_run else Picture()
        return {
            "id": text,
            "before": file,
            "after": file,
            "captions": tfds.features.Sequence(text),
            "types": tfds.features.Sequence(text),
        }

    def _info(self) -> tfds.core.DatasetInfo:
        return tfds.core.DatasetInfo(
            builder=self,
            description=self.__doc__,
            homepage=self.homepage,
            citation=self.citation,
            features=tfds.features.FeaturesDict(self._features()),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _download_and_prepare(self, dl_manager: Any, download_config: Any = None) -> None:
        if not self._for_run:
            # `dl_manager.manual_dir` would refuse an archive or a manifest, which is no folder.
            self._find_source(download_config.manual_dir, dl_manager.download_dir / "manual")
        super()._download_and_prepare(dl_manager, download_config)

    def _find_source(self, manual_dir: str | os.PathLike[str] | None, default: Path) -> None:
        """Inspects the source that TFDS names. `default` is TFDS's folder for manual downloads."""
        if manual_dir and self.MANUAL_DOWNLOAD_INSTRUCTIONS:
            self.settings = dataclasses.replace(self.settings, source=os.fspath(manual_dir))
        self.inspect_source()

    def _as_dataset(
        self, split: str, decoders: Any = None, read_config: Any = None, shuffle_files: bool = False
    ) -> Any:
        if self.info.file_format != tfds.core.FileFormat.ARRAY_RECORD:
            return super()._as_dataset(split, decoders, read_config, shuffle_files)
        records = self.as_data_source(split, deserialize_method=DeserializeMethod.RAW_BYTES)
        decode = functools.partial(self.info.features.deserialize_example, decoders=decoders)
        return as_tf_data(records, shuffle_files, read_config).map(
            decode, num_parallel_calls=read_config.num_parallel_calls_for_decode
        )

    def _shard_iterators_per_split(self, dl_manager: Any) -> Mapping[str, Sequence[Any]]:
        def shards(split: str) -> list[Any]:
            stream = self._index_and_encode(split)
            full = (self.count(split) - 1) // PAIRS_PER_SHARD
            return [lambda: itertools.islice(stream, PAIRS_PER_SHARD)] * full + [lambda: stream]

        return {split: shards(split) for split in SPLITS if self.count(split)}

    def _index_and_encode(self, split: str) -> Iterator[tuple[int, dict[str, Any]]]:
        index = self.info.metadata[split] = []
        with progress_bar(f"Preparing {split}", self.count(split), "pair") as bar:
            for position, example in enumerate(self.examples(split)):
                digests = {side: _digest(getattr(example, side)) for side in ("before", "after")}
                texts = {name: getattr(example, name) for name in ("id", "captions", "types")}
                index.append({**texts, **digests})
                yield position, vars(example)
                bar.update()

    def _open(self, split: str) -> Split:
        empty = set(self._empty_positions(split))
        records = {
            position: Record(
                id=entry["id"],
                captions=tuple(entry["captions"]),
                caption_types=(tuple(entry["types"]),) * len(entry["captions"]),
                before=entry["before"],
                after=entry["after"],
            )
            for position, entry in enumerate(self.info.metadata.get(split, ()))
            if position not in empty
        }
        images = _Images(self.as_data_source(split), records) if records else dict[str, bytes]()
        return Split(tuple(records.values()), images)


class _Images(Mapping[str, bytes]):
    """A split's image files by digest."""

    def __init__(self, source: Sequence[Mapping[str, Any]], records: Mapping[int, Record]) -> None:
        self._source = source
        self._records = records

    @functools.cached_property
    def _locations(self) -> dict[str, tuple[int, str]]:
        return {
            getattr(record, side): (position, side)
            for position, record in self._records.items()
            for side in ("before", "after")
        }

    def __getitem__(self, digest: str) -> bytes:
        position, side = self._locations[digest]
        return self._source[position][side]

    def __iter__(self) -> Iterator[str]:
        return iter(self._locations)

    def __len__(self) -> int:
        return len(self._locations)


def _config_for(identity: Any) -> tfds.core.BuilderConfig:
    return tfds.core.BuilderConfig(name=files.fingerprint(identity))


def _digest(contents: bytes) -> str:
    return hashlib.sha256(contents).hexdigest()[:32]
