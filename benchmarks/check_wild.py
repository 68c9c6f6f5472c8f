"""Measures a model's captions of varied real pairs, such as those of `benchmarks/real_pairs`.

    medic caption --pairs=FOLDER/pairs.jsonl --json > captions.jsonl
    python -m benchmarks.check_wild FOLDER/pairs.jsonl captions.jsonl [--without=screens]

benchmarks/README.md defines the measures. To call a caption useful or false, look at its pair.
"""

import argparse
import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.photos.measures import Record
from medic_jax.io.images import load_image
from medic_jax.io.table_formats import format_table
from medic_jax.photos.sentences import plural

MEASURES = ("Found", "Quiet", "Compared", "Named", "Board defects")
_MOST_WORDS, _LARGEST_DEFECT = 70, 0.04


def judge(label: Record, record: Record, folder: Path) -> dict[str, list[bool]]:
    """The outcome of each measure that the pair has the labels for."""
    caption = record["caption"]
    verdicts = {"Compared": [not re.search("different scenes|most of the view", caption)]}
    if label["changed"] is not None:
        verdicts["Found" if label["changed"] else "Quiet"] = [record["changed"] == label["changed"]]
    if label["words"]:
        forms = "|".join(re.escape(x) for word in label["words"] for x in (word, plural(word)))
        is_named = re.search(rf"\b({forms})(er|ed|ing|y)?\b", caption)
        verdicts["Named"] = [bool(is_named) and len(caption.split()) <= _MOST_WORDS]
    if label["set"] == "boards" and "regions" in record:
        size = load_image(folder / label["after"]).size
        boxes = np.reshape([x["box"] for x in record["regions"]], (-1, 2, 2)) / size
        centres = boxes[np.ptp(boxes, axis=1).prod(1) < _LARGEST_DEFECT].mean(1)
        is_modest = len(boxes) <= 2 * len(label["boxes"])
        verdicts["Board defects"] = [
            is_modest and bool(((start <= centres) & (centres <= end)).all(1).any())
            for start, end in np.reshape(label["boxes"], (-1, 2, 2))
        ]
    return verdicts


def totals(labels: Sequence[Record], records: Sequence[Record], folder: Path) -> list[str]:
    verdicts = [judge(*pair, folder) for pair in zip(labels, records, strict=True)]
    columns = ([x for verdict in verdicts for x in verdict.get(name, ())] for name in MEASURES)
    return [f"{sum(column)} of {len(column)}" if column else "" for column in columns]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pairs", type=Path)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--without", metavar="SET", help="a set of pairs to leave out")
    args = parser.parse_args()
    read = (map(json.loads, x.read_text().splitlines()) for x in (args.pairs, args.captions))
    kept = [pair for pair in zip(*read, strict=True) if pair[0]["set"] != args.without]
    labels, records = zip(*kept, strict=True)
    print(format_table(MEASURES, [totals(labels, records, args.pairs.parent)]))


if __name__ == "__main__":
    main()
