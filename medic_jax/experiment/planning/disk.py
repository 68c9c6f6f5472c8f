"""The files that a run downloads and writes, and how much of each is already there."""

import dataclasses
import math
import os
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from huggingface_hub import constants

from medic_jax.datasets.archives import is_archive
from medic_jax.errors import UserError
from medic_jax.experiment.planning import programs, weights
from medic_jax.experiment.planning.data import PUBLISHED
from medic_jax.experiment.planning.job import Job
from medic_jax.experiment.planning.machine import Machine
from medic_jax.inputs.feature_cache import FeatureCache
from medic_jax.inputs.sources import open_image_reader, open_stored
from medic_jax.io import files
from medic_jax.models.parameters import count_parameters
from medic_jax.pretrained import hub
from medic_jax.vision.encoders import RANDOM, get_encoder

DOWNLOADS = ("dataset_download", "weights_download")
CACHES = ("unpacked_dataset", "prepared_dataset", "features")
KINDS = (*DOWNLOADS, *CACHES, "run_folder")

_TEXT_BYTES_PER_PAIR = 800
_KEPT_CHECKPOINTS = 3  # The two latest, and the best.
_REPORT_BYTES = 5e6  # The report, the predictions and the logs.
_DIGEST_LENGTH = 32


class Item(NamedTuple):
    """Files of one of the `KINDS`. Runs whose items have the same `identity` share the files."""

    kind: str
    identity: Hashable
    folder: Path
    size: float
    present: float  # The share that is already on the disk.

    @property
    def missing(self) -> float:
        return self.size * (1 - self.present)


def distinct_items(jobs: Sequence[Job], machine: Machine) -> dict[Item, Job]:
    """Returns each item once, with the first job that needs it."""
    found: dict[Hashable, tuple[Item, Job]] = {}
    for job in jobs:
        items = [*_dataset(job), *_weights(job, machine), _run_folder(job, machine)]
        # Pixels are not cached, and finding the cache of features is slow.
        if not job.pixels and ("features", _feature_identity(job)) not in found:
            items.append(_features(job))
        for item in items:
            # Nothing is known of what a described disk holds.
            counted = item if machine.disk is None else item._replace(present=0)
            found.setdefault(item[:2], (counted, job))
    return dict(found.values())


def _dataset(job: Job) -> Iterator[Item]:
    data, size, cache = job.settings.data, job.data, files.cache_dir()
    source, is_prepared = _source(job), bool(size.prepared)
    if data.name in PUBLISHED:
        path, download = Path(data.source), size.images[0] * size.image_bytes
        is_there = os.path.exists(path)  # noqa: PTH110 (Path's raises for a name that is too long.)
        yield Item("dataset_download", source, path, download, is_there)
        if not (is_there and path.is_dir()) or any(is_archive(x.name) for x in path.iterdir()):
            yield Item("unpacked_dataset", source, cache, download, is_prepared)
    prepared = sum(size.pairs) * (2 * size.image_bytes + _TEXT_BYTES_PER_PAIR)
    yield Item("prepared_dataset", (data.name, source), cache, prepared, is_prepared)


def _features(job: Job) -> Item:
    rows = job.feature_rows[0]
    present = min(_extracted(job) / rows, 1) if job.data.prepared else 0
    size = rows * job.row_bytes
    return Item("features", _feature_identity(job), files.cache_dir(), size, present)


def _source(job: Job) -> Hashable:
    data = job.settings.data
    return data.synthetic if data.name == "synthetic" else data.source


def _feature_identity(job: Job) -> Hashable:
    return _source(job), dataclasses.replace(job.settings.features, batch_size=1)


def _weights(job: Job, machine: Machine) -> Iterator[Item]:
    if kind := weights.adapted(job.settings.model):
        source = kind.source(job.settings.model)
        _, frozen = programs.variables(job.model(machine))
        size = float(kind.stored_bytes * count_parameters(frozen))
        is_there = weights.has_tensors(source)
    elif extractor := job.extractor or job.tuned:
        name, source = extractor
        usual = weights.DOWNLOAD_BYTES.get(get_encoder(name).default_weights)
        size = usual or programs.size_of(programs.extractor_weights(name, source))
        is_there = weights.has_extractor(name, source)
    else:
        return
    if hub.is_name(source):
        yield Item("weights_download", source, Path(constants.HF_HUB_CACHE), size, is_there)
    elif source not in ("", RANDOM) and not is_there:
        raise UserError(f"There are no weights at {source}. Give a path or a Hugging Face name.")


def _run_folder(job: Job, machine: Machine) -> Item:
    train, (state, _) = job.settings.train, programs.variables(job.model(machine))
    wanted, saved = (
        min(_KEPT_CHECKPOINTS, math.ceil(steps / train.checkpoint_every)) * programs.size_of(state)
        for steps in (train.steps, job.trained_steps)
    )
    size = wanted + _REPORT_BYTES
    return Item("run_folder", job.folder, job.folder, size, min(saved / size, 1))


def _extracted(job: Job) -> int:
    """Counts the prepared dataset's images that have features in the cache, without locking it."""
    model = job.settings.model
    if (
        job.extractor
        and hub.is_name(job.extractor[1])
        and not weights.has_extractor(*job.extractor)
    ):
        return 0
    stored = open_stored(job.data.feature_file, job.settings.features, model)
    reader = stored or open_image_reader(job.settings.features, job.settings.model)
    if not (index := FeatureCache(reader).folder / "digests.txt").is_file():
        return 0
    # A key starts with the image's digest. An aligned image's goes on to name the other image.
    align, keys = job.settings.features.align, index.read_text(errors="replace").split()
    wanted = {key for old, new in job.data.prepared for key in ((old, align), (new, False))}
    return sum((key[:_DIGEST_LENGTH], "-onto-" in key) in wanted for key in keys)
