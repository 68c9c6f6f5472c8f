"""Trains `--config=custom` on labelled photographs, with each extractor, aligned or not.

    python -m benchmarks.check_photos FOLDER/pairs.jsonl --save=drafts.jsonl
    python -m benchmarks.photos.cross_validate FOLDER/pairs.jsonl drafts.jsonl --workdir=runs/photos

The captions are the `photos` model's drafts, and the types are the true ones. The folds share no
group. Run it again to resume.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.photos.measures import Label, read_labels
from benchmarks.study.run import map_on_cores
from medic_jax.evaluation.metrics import cider_per_item
from medic_jax.io import files
from medic_jax.io.table_formats import format_table

FOLDS = 4
ARMS = [(name, align) for name in ("resnet18", "dinov2_small") for align in (False, True)]
MEASURES = ("Changed or not", "Type", "CIDEr")


def assign_folds(labels: Sequence[Label]) -> dict[str, int]:
    """Each set's groups are dealt out in turn, so that every fold has some of each kind."""
    groups = sorted({(label.set, label.group) for label in labels})
    return {group: index % FOLDS for index, (_, group) in enumerate(groups)}


def write_manifest(path: Path, labels: Sequence[Label], drafts: dict[str, str], fold: int) -> None:
    """The command takes its validation pairs from the training groups."""
    folds = assign_folds(labels)
    rows = [
        {
            "id": label.id,
            "before": str(label.paths[0].absolute()),
            "after": str(label.paths[1].absolute()),
            "caption": drafts[label.id],
            "type": label.type or "",
            "group": label.group,
            "split": "test" if folds[label.group] == fold else "train",
        }
        for label in labels
    ]
    files.write_json(path, rows)


def train(task: tuple[Path, Path, str, bool]) -> None:
    manifest, run, extractor, align = task
    settings = (
        f"data.source={manifest}",
        f"features.extractor={extractor}",
        f"features.align={align}",
    )
    flags = [f"--config.{setting}" for setting in (*settings, "eval.meteor=False")]
    if not (run / "report.html").exists():
        command = [sys.executable, "-m", "medic_jax.main", "--config=custom", f"--workdir={run}"]
        subprocess.run([*command, *flags], check=True, stdout=subprocess.DEVNULL)


def scores(labels: Sequence[Label], drafts: dict[str, str], runs: Sequence[Path]) -> np.ndarray:
    """[pairs, measures], with NaN where a pair has no label. Types are the routers'."""
    said = {
        p["image_id"]: p for run in runs for p in files.read_json(run / "predictions/test.json")
    }
    ciders = cider_per_item(
        {key: one["caption"] for key, one in said.items()}, {key: [drafts[key]] for key in said}
    )
    return np.array(
        [
            (
                100 * (said[x.id]["changed"] == x.changed),
                100 * (said[x.id]["change_type"] == x.type) if x.changed and x.type else np.nan,
                ciders[x.id],
            )
            for x in labels
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pairs", type=Path)
    parser.add_argument("drafts", type=Path)
    parser.add_argument("--workdir", type=Path, required=True)
    args = parser.parse_args()
    labels = read_labels(args.pairs)
    drafts = {r["id"]: r["caption"] for r in map(json.loads, args.drafts.read_text().splitlines())}
    manifests = [args.workdir / f"fold_{fold}.json" for fold in range(FOLDS)]
    for fold, manifest in enumerate(manifests):
        write_manifest(manifest, labels, drafts, fold)
    runs = {arm: [args.workdir / f"{arm[0]}_{arm[1]}_{m.stem}" for m in manifests] for arm in ARMS}
    map_on_cores(train, [(manifests[i], runs[arm][i], *arm) for i in range(FOLDS) for arm in ARMS])

    results = {arm: scores(labels, drafts, runs[arm]) for arm in ARMS}
    groups = [np.flatnonzero([x.group == name for x in labels]) for name in assign_folds(labels)]
    draws = np.random.default_rng(0).integers(len(groups), size=(4000, len(groups)))
    resamples = [np.concatenate([groups[index] for index in draw]) for draw in draws]
    rows = []
    for arm, own in results.items():
        leads = own - results[ARMS[0]]
        low, high = np.percentile([np.nanmean(leads[x], 0) for x in resamples], (2.5, 97.5), 0)
        figures = zip(np.nanmean(own, 0), np.nanmean(leads, 0), low, high, strict=True)
        rows.append(
            [*map(str, arm), *("{:.1f}, {:+.1f} ({:.1f} to {:.1f})".format(*x) for x in figures)]
        )
    print("Each score, its lead over the first row, and a 95% interval from resampling the groups.")
    print(format_table(["Extractor", "Aligned", *MEASURES], rows))


if __name__ == "__main__":
    main()
