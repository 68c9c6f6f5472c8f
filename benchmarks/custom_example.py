"""Writes 500 synthetic pairs and their manifest: python -m benchmarks.custom_example FOLDER"""

import sys
from pathlib import Path

from PIL import Image

from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.datasets.synthetic.views import MILD
from medic_jax.io.files import write_json


def main(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    rows = []
    for pair in generate(5, "train", 500, size=(320, 480), viewpoint=MILD, objects=(2, 4)):
        names = {side: f"{pair.id}_{side}.jpg" for side in ("before", "after")}
        for side, name in names.items():
            Image.fromarray(getattr(pair, side)).save(folder / name, quality=90)
        rows.append({**names, "caption": pair.captions, "type": pair.types[0]})
    write_json(folder / "pairs.json", rows)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
