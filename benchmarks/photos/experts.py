"""Asks whether MEDIC's experts help on real pairs, against the same network with one shared expert.

    python -m benchmarks.photos.experts PICTURES PHOTOS/pairs.jsonl WILD/pairs.jsonl --steps=400

Each arm trains `configs/photos.py` briefly with three seeds. Run it again to resume.
"""

import argparse
import json
from pathlib import Path

from benchmarks import check_wild
from benchmarks.photos.measures import MEASURES, measure, read_labels
from medic_jax import Captioner
from medic_jax.config.flags import load_config
from medic_jax.datasets.loading import get_builder
from medic_jax.experiment.photos_run import train_photos
from medic_jax.experiment.resolve import resolve
from medic_jax.io import files
from medic_jax.io.table_formats import format_table
from medic_jax.runtime.allocator import keep_freed_memory
from medic_jax.storage.run_folder import RunFolder

ARMS: dict[str, dict[str, object]] = {
    "medic": {},
    "shared": {"model.medic.routing": "agnostic", "model.medic.agnostic_experts": 1},
}


def score(run: Path, photos: Path, wild: Path) -> list[str]:
    captioner, labels = Captioner.load(run), read_labels(photos)
    figures = measure(labels, [x.to_json() for x in captioner.batch(x.paths for x in labels)])
    rows = [x for x in map(json.loads, wild.read_text().splitlines()) if x["set"] != "screens"]
    results = captioner.batch((wild.parent / x["before"], wild.parent / x["after"]) for x in rows)
    totals = check_wild.totals(rows, [x.to_json() for x in results], wild.parent)
    return [*(f"{share:.1f}" for share, _ in figures.values()), *totals]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    for name in ("pictures", "photos", "wild"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--workdir", type=Path, default=Path("runs/experts"))
    args = parser.parse_args()
    keep_freed_memory()
    rows = []
    for seed in range(3):
        for arm, changes in ARMS.items():
            run = RunFolder(args.workdir / f"{arm}{seed}")
            if not (scores := run.path / "real_pairs.json").exists():
                own = {"seed": seed, "data.source": args.pictures, "train.steps": args.steps}
                flags = [f"--config.{key}={value}" for key, value in (own | changes).items()]
                settings = resolve(load_config("photos", flags))
                with run.claim():
                    train_photos(settings, run, get_builder(settings.data))
                files.write_json(scores, score(run.path, args.photos, args.wild))
            rows.append([arm, seed, *files.read_json(scores)])
    print(format_table(["Experts", "Seed", *MEASURES, *check_wild.MEASURES], sorted(rows)))


if __name__ == "__main__":
    main()
