"""Measures the rules' agreement with the model-labelled sample of a dataset's captions."""

import argparse
import collections
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.io.caption_files import read_captions
from medic_jax.io.csv_reader import read_table
from medic_jax.io.files import read_text
from medic_jax.io.table_formats import format_table
from medic_jax.labeling.rules import get_labeller, get_taxonomy

NONE = "none"


def compare(dataset: str, annotations: list[Path]) -> list[tuple[str, str]]:
    """For each sampled caption, its label and the first type that the rules give."""
    captions, labeller = read_captions(*annotations), get_labeller(dataset)
    sample, outcomes = Path(__file__).with_name(f"{dataset}.csv"), []
    for row in read_table(sample, read_text(sample), ("id", "position", "type")):
        pair, position = row.cells["id"], int(row.cells["position"])
        if position >= len(captions.get(pair, ())):
            raise UserError(f"Caption {position} of id {pair} is absent. Give all three splits.")
        types = labeller(captions[pair][position])
        outcomes.append((row.cells["type"] or NONE, types[0] if types else NONE))
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=("spot_the_diff", "image_editing_request"))
    parser.add_argument("annotations", type=Path, nargs="+", help="the files of all three splits")
    args = parser.parse_args()
    try:
        outcomes = compare(args.dataset, args.annotations)
    except UserError as error:
        parser.error(str(error))

    counts = collections.Counter(label for label, _ in outcomes)
    agreed = collections.Counter(label for label, ruled in outcomes if label == ruled)
    names = [name for name in (*get_taxonomy(args.dataset).names, NONE) if counts[name]]
    tallies = [(name, counts[name], agreed[name]) for name in names]
    tallies.append(("all", counts.total(), agreed.total()))
    rows = [[name, count, same, 100 * same / count] for name, count, same in tallies]
    print(format_table(["label", "captions", "agreed", "%"], rows))


if __name__ == "__main__":
    main()
