"""The pairs that a run, or any run that it started from, trained on."""

import logging
from pathlib import Path

from medic_jax.datasets.records import Dataset, Record
from medic_jax.io import files
from medic_jax.storage.run_folder import RunFolder

logger = logging.getLogger(__name__)


def record_trained_pairs(run: RunFolder, dataset: Dataset, start_from: str) -> None:
    """Records the training pairs, and warns if `start_from` trained on pairs now held out."""
    earlier = RunFolder(Path(start_from)).trained_pairs
    inherited = set(files.read_text(earlier).split()) if start_from and earlier.exists() else set()
    for name in ("validation", "test"):
        records = dataset.splits[name].records
        if seen := sum(_key(record) in inherited for record in records):
            message = (
                "%d of the %d %s pairs were training pairs of %s, which inflates the scores. Give "
                "the manifest a `split` column that keeps each old pair where it was."
            )
            logger.warning(message, seen, len(records), name, start_from)
    keys = inherited | set(map(_key, dataset.splits["train"].records))
    files.write_text(run.trained_pairs, "".join(f"{key}\n" for key in sorted(keys)))


def _key(record: Record) -> str:
    return record.before[:8] + record.after[:8]
