"""Measures the `photos` model on labelled pairs of photographs, beside a plain pixel difference.

    python -m benchmarks.check_photos FOLDER/pairs.jsonl [--save=FILE]

benchmarks/README.md describes the labels and the measures.
"""

import argparse
import json
import resource
import time
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np

from benchmarks.photos.measures import MEASURES, Label, Record, is_right, measure, read_labels
from medic_jax import Captioner
from medic_jax.captioning.regions import bounds, in_pixels
from medic_jax.evaluation.confidence import confidence_measures
from medic_jax.io.images import load_image
from medic_jax.io.table_formats import format_table
from medic_jax.runtime.allocator import keep_freed_memory


def pixel_difference(labels: list[Label]) -> list[Record]:
    """The largest blurred difference, with the threshold that is best for these very pairs."""
    peaks, boxes = [], []
    for label in labels:
        before, after = map(load_image, label.paths)
        old, new = (np.asarray(image.resize((256, 256)), np.float32) for image in (before, after))
        heat = cv2.GaussianBlur(np.abs(new - old).mean(-1), (0, 0), 5)
        _, blobs = cv2.connectedComponents((heat >= heat.max() / 2).astype(np.uint8))
        peaks.append(heat.max())
        boxes.append(in_pixels(bounds(blobs == blobs.flat[heat.argmax()]), after.size))

    def answers(threshold: float) -> list[Record]:
        return [
            {"changed": peak > threshold, "regions": [{"box": box}] if peak > threshold else []}
            for peak, box in zip(peaks, boxes, strict=True)
        ]

    return max(map(answers, peaks), key=lambda said: measure(labels, said)[MEASURES[0]][0])


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--model", help="(default: the command's own choice for each pair)")
    parser.add_argument("--save", type=Path, metavar="FILE", help="the records, as JSON Lines")
    args = parser.parse_args()
    labels = read_labels(args.pairs)

    keep_freed_memory()  # As the command does.
    start = time.perf_counter()
    records = [r.to_json() for r in Captioner.load(args.model).batch(x.paths for x in labels)]
    seconds = (time.perf_counter() - start) / len(labels)
    if args.save:
        lines = (json.dumps({"id": x.id, **r}) for x, r in zip(labels, records, strict=True))
        args.save.write_text("\n".join(lines) + "\n")

    parts = {name: [x.set == name for x in labels] for name in dict.fromkeys(x.set for x in labels)}
    parts["all"] = [True] * len(labels)
    systems: dict[str, Sequence[Record]] = {
        "medic caption": records,
        "Pixel difference": pixel_difference(labels),
    }
    for title, said in systems.items():
        rows = []
        for name, chosen in parts.items():
            rows_of = np.flatnonzero(chosen).tolist()
            figures = measure([labels[i] for i in rows_of], [said[i] for i in rows_of])
            rows.append([name, *(f"{x:.1f}% of {n}" if n else "" for x, n in figures.values())])
        print(format_table([title, *MEASURES], rows), end="\n\n")
    judged = [
        (record["confidence"], is_right(x, record))
        for x, record in zip(labels, records, strict=True)
        if record["confidence"] is not None and (not x.changed or (x.type and x.words))
    ]
    if judged:
        print(
            "Confidence, on fully labelled pairs:", confidence_measures(*zip(*judged, strict=True))
        )
    gigabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(f"{seconds:.2f} s a pair with loading, and {gigabytes:.2f} GB at the peak.")
    print(f"{sum(r['model'] == 'photos' for r in records)} of {len(records)} pairs went to photos.")


if __name__ == "__main__":
    main()
