"""Extends `photos` with more and more pairs of the lawn of `benchmarks.learning_curve`.

python -m benchmarks.corrections.curve FOLDER
"""

import sys
from pathlib import Path

import numpy as np

from benchmarks import learning_curve
from benchmarks.corrections.common import DRAWS, spread, survey
from medic_jax.io.table_formats import format_table
from medic_jax.photos.corrections.learning import Corrected, caption, learn
from medic_jax.photos.corrections.lessons import Correction

SIZES = (0, 20, 50, 200)


def main(folder: Path) -> None:
    pool = learning_curve.write_pairs(folder / "corrected", max(learning_curve.SIZES), seed=1)
    truths = learning_curve.write_pairs(folder / "held_out", learning_curve.HELD_OUT, seed=2)

    def corrected(row: learning_curve.Record) -> Corrected:
        surveyed = survey(folder / row["before"], folder / row["after"])
        return Corrected(row["id"], surveyed, Correction.read({row["type"]: row["caption"]}, None))

    rows = []
    for size in SIZES:
        scores = []
        for draw in range(DRAWS):
            chosen = np.random.default_rng(draw).permutation(len(pool))[:size]
            memory = learn([corrected(pool[n]) for n in chosen])
            records = [caption(corrected(x).surveyed, memory).to_json() for x in truths]
            scores.append(learning_curve.score(truths, records))
        rows.append([size, *(spread([x[name][0] for x in scores]) for name in scores[0])])
    print(format_table(["Pairs", *scores[0]], rows))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
