"""Trains `--config=custom` on more and more pairs of one fixed view, and scores it beside `photos`.

    python -m benchmarks.learning_curve FOLDER

benchmarks/README.md describes the pairs and the measures. Run it again to resume.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.photos import generated
from benchmarks.photos.measures import Label, Record, measure
from medic_jax.io import files
from medic_jax.io.table_formats import format_csv, format_table
from medic_jax.photos.sentences import NOTHING, Clause, Thing
from medic_jax.text.taxonomy import NO_CHANGE, PHOTOS

SIZES = (50, 100, 200, 500)
HELD_OUT = 144
TYPES = [name for two in (PHOTOS.changes[i::3] for i in range(3)) for name in (*two, NO_CHANGE)]
COLUMNS = ("id", "before", "after", "caption", "type")
VIEW_SEED = 1  # A lawn with a tripod.


def write_pairs(folder: Path, count: int, seed: int) -> list[Record]:
    """Writes the images, unless they are there, and returns each pair's true record."""
    if not (index := folder / "pairs.json").exists():
        folder.mkdir(parents=True, exist_ok=True)
        view = generated.background(np.random.default_rng(VIEW_SEED))
        rows = []
        for number in range(count):
            rng = np.random.default_rng([seed, number])
            pair = generated.collage(rng, TYPES[number % len(TYPES)], view)
            pair = generated.photographed(rng, pair)
            names = {side: f"{folder.name}/{number}_{side}.jpg" for side in ("before", "after")}
            for side, name in names.items():
                Image.fromarray(getattr(pair, side)).save(folder.parent / name, quality=95)
            truth = {"type": pair.type, "words": pair.words, "nouns": pair.nouns}
            rows.append({"id": str(number), **names, "caption": true_caption(pair), **truth})
        files.write_json(index, rows)
    return files.read_json(index)


def true_caption(pair: generated.Labelled) -> str:
    """Words the change as `photos` would, since a user corrects that model's sentences."""
    if pair.type == NO_CHANGE:
        return NOTHING
    old, new = Thing(pair.nouns[0]), Thing(pair.nouns[-1])
    box, *origin = ((left, top, right, bottom) for left, top, right, bottom in pair.boxes)
    return str(Clause(pair.type, old, new, (box,), next(iter(origin), None)))


def write_manifest(path: Path, rows: Sequence[Record]) -> Path:
    table = format_csv(COLUMNS, [[row[name] for name in COLUMNS] for row in rows])
    files.write_bytes(path, table.encode())
    return path


def medic(*arguments: str) -> None:
    command = [sys.executable, "-m", "medic_jax.main", *arguments]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)


def train(manifest: Path) -> Path:
    """METEOR is left out for speed. It plays no part in training."""
    if not ((run := manifest.with_suffix("")) / "report.html").exists():
        settings = f"--config.data.source={manifest}", "--config.eval.meteor=False"
        medic("--config=custom", *settings, f"--workdir={run}")
    return run


def caption(manifest: Path, output: Path, *flags: str) -> list[Record]:
    if not output.exists():
        medic("caption", f"--pairs={manifest}", f"--output={output}", *flags)
    return list(map(json.loads, output.read_text().splitlines()))


def with_object(record: Record, nouns: Sequence[str]) -> Record:
    """A trained model's regions name no object, so take the first that its caption names."""
    named = next((word for word in record["caption"].split() if word in nouns), None)
    return {**record, "regions": [{"object": named}]}


def score(truths: Sequence[Record], records: Sequence[Record]) -> dict[str, tuple[float, int]]:
    labels = [
        Label(
            id=row["id"],
            set="",
            group="",
            paths=(Path(row["before"]), Path(row["after"])),
            size=(generated.WIDTH, generated.HEIGHT),
            changed=row["type"] != NO_CHANGE,
            type=row["type"],
            boxes=None,
            words=row["words"],
        )
        for row in truths
    ]
    return {name: x for name, x in measure(labels, records).items() if x[1]}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sizes", type=int, nargs="*", choices=SIZES, default=SIZES)
    args = parser.parse_args()
    folder = args.folder
    corrected = write_pairs(folder / "corrected", max(SIZES), seed=1)
    truths = write_pairs(folder / "held_out", HELD_OUT, seed=2)
    held_out = write_manifest(folder / "held_out.csv", truths)
    nouns = sorted({noun for row in corrected for noun in row["nouns"]})

    results = {"photos": caption(held_out, folder / "photos.jsonl", "--model=photos")}
    for size in args.sizes:
        run = train(write_manifest(folder / f"{size}.csv", corrected[:size]))
        records = caption(held_out, run.with_suffix(".jsonl"), f"--model={run}")
        results[f"{size} pairs"] = [with_object(record, nouns) for record in records]
    scores = {name: score(truths, records) for name, records in results.items()}
    rows = [[name, *(f"{x:.1f}% of {n}" for x, n in own.values())] for name, own in scores.items()]
    print(format_table(["Model", *scores["photos"]], rows))


if __name__ == "__main__":
    main()
