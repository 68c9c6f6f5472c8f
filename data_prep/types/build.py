"""Writes a dataset's type maps from its annotation files."""

import argparse
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.io.caption_files import read_captions
from medic_jax.io.files import write_text
from medic_jax.labeling.pairs import format_type_map, label_pairs
from medic_jax.labeling.rules import get_labeller


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=("spot_the_diff", "image_editing_request"))
    parser.add_argument("annotations", type=Path, nargs="+", help="the files of all three splits")
    parser.add_argument("--folder", type=Path, default=Path(__file__).parent, help="where to write")
    args = parser.parse_args()
    try:
        captions = read_captions(*args.annotations)
    except UserError as error:
        parser.error(str(error))

    maps = {args.dataset: False}
    if args.dataset == "spot_the_diff":
        captions = {f"{pair}.png": texts for pair, texts in captions.items()}
        maps["spot_the_diff_multi"] = True
    # Sorted so that the order of the files does not matter, and by length so that 9 precedes 10.
    captions = {pair: captions[pair] for pair in sorted(captions, key=lambda id: (len(id), id))}
    for name, multi in maps.items():
        labels = label_pairs(captions, get_labeller(args.dataset), multi)
        write_text(args.folder / f"{name}.json", format_type_map(labels))
        typed = sum(map(bool, labels.values()))
        print(f"{name}.json: {typed:,} of {len(labels):,} pairs typed ({typed / len(labels):.1%})")


if __name__ == "__main__":
    main()
