"""How often a trained model's first region is right on synthetic pairs.

python -m benchmarks.check_regions [--model=DIR] [--split=validation]
"""

import argparse
from typing import Any

import numpy as np

from benchmarks.photos.measures import is_placed
from medic_jax import Captioner
from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.io.table_formats import format_table
from medic_jax.text.taxonomy import CLEVR


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="shapes", metavar="DIR")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    captioner = Captioner.load(args.model)
    data = captioner.settings.data.synthetic
    view: dict[str, Any] = {"viewpoint": data.viewpoint, "objects": data.objects}
    count = getattr(data, f"{args.split}_pairs")
    pairs = list(generate(data.seed, args.split, count, size=data.image_size, **view))
    pairs = [pair for pair in pairs if pair.changes[0].box]
    boxes, types = (
        np.array([p.changes[0].box for p in pairs]),
        np.array([p.types[0] for p in pairs]),
    )

    results = list(captioner.batch((pair.before, pair.after) for pair in pairs))
    right = np.array(
        [
            bool(r.regions)
            and is_placed(r.regions[0].box / np.tile(data.image_size[::-1], 2), [box])
            for r, box in zip(results, boxes, strict=True)
        ]
    )
    rows = [[name, sum(types == name), 100 * right[types == name].mean()] for name in CLEVR.changes]
    rows.append(["all", len(right), 100 * right.mean()])
    print(format_table(["Type", "Pairs", "First region right, %"], rows))


if __name__ == "__main__":
    main()
