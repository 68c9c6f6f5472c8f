"""How a model trained on synthetic scenes does on real CLEVR-Change pictures, on photographs, and
at naming the object that changed.

    python benchmarks/check_transfer.py --clevr_change=FOLDER [--model=DIR]

FOLDER is the dataset's `data/`, or any part of it whose changes are all of colour (scenes 0 to
7,999). The photographs are those inside scikit-learn and scikit-image, which you must install.
"""

import argparse
import importlib.util
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from medic_jax import Captioner, UserError
from medic_jax.config.settings import SyntheticSettings
from medic_jax.datasets.synthetic.captions import SYNONYMS
from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.io.table_formats import format_table
from medic_jax.labeling.rules import get_labeller
from medic_jax.storage.locating import locate_model
from medic_jax.text.taxonomy import NO_CHANGE

COLOUR_SCENES = 8000
PHOTOGRAPHS = {"skimage": "data", "sklearn": "datasets/images"}
SUBJECT = re.compile(r"the (.*?(?:cube|block|sphere|ball|cylinder|thing|object))")
DRAWINGS = ("chessboard", "color", "horse", "logo", "phantom")


def photographs() -> Iterator[Path]:
    for package, folder in PHOTOGRAPHS.items():
        if not ((spec := importlib.util.find_spec(package)) and spec.origin):
            raise UserError("The photographs come with scikit-image: pip install scikit-image")
        for path in sorted((Path(spec.origin).parent / folder).iterdir()):
            if path.suffix in (".png", ".jpg") and not path.name.startswith(DRAWINGS):
                yield path


def judge(captioner: Captioner, folder: Path, scenes: list[int]) -> dict[str, Any]:
    """Percentages, over one changed and one unchanged pair of each scene."""
    pairs = [
        (folder / f"images/CLEVR_default_{scene:06}.png", folder / f"{after}_{scene:06}.png")
        for after in ("sc_images/CLEVR_semantic", "nsc_images/CLEVR_nonsemantic")
        for scene in scenes
    ]
    results = list(captioner.batch(pairs))
    said = [next(iter(get_labeller("clevr")(result.caption)), None) for result in results]
    figures: dict[str, Any] = {"scenes": len(scenes)}
    for view, types in {"captions": said, "routers": [r.change_type for r in results]}.items():
        changed, unchanged = types[: len(scenes)], types[len(scenes) :]
        noticed = np.mean([kind not in (NO_CHANGE, None) for kind in changed])
        figures[f"{view}: balanced accuracy"] = 50 * (
            noticed + unchanged.count(NO_CHANGE) / len(scenes)
        )
        figures[f"{view}: says color"] = 100 * changed.count("color") / len(scenes)
    figures["flagged"] = 100 * np.mean([bool(result.unfamiliar) for result in results])
    return figures


def judge_objects(captioner: Captioner, data: SyntheticSettings, split: str) -> float:
    """The percentage of changed synthetic pairs whose caption has the right type and subject.

    A subject is right if each of its words is true of the object. Landmarks are not judged.
    """
    count = getattr(data, f"{split}_pairs")
    view: dict[str, Any] = {"viewpoint": data.viewpoint, "objects": data.objects}
    pairs = generate(data.seed, split, count, size=data.image_size, **view)
    changed = [pair for pair in pairs if pair.types != (NO_CHANGE,)]
    right = 0
    for pair, result in zip(
        changed, captioner.batch((p.before, p.after) for p in changed), strict=True
    ):
        item = pair.changes[0].old or pair.changes[0].new
        assert item
        facts = item.size, item.color, item.material, item.shape, "anything"
        true = {word for fact in facts for word in SYNONYMS.get(fact, (fact,))}
        subject = SUBJECT.match(result.caption)
        typed = tuple(get_labeller("clevr")(result.caption)) == pair.types
        right += bool(typed and subject and true.issuperset(subject[1].split()))
    return 100 * right / len(changed)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", metavar="DIR", help="(default: the bundled model)")
    parser.add_argument("--clevr_change", type=Path, required=True, metavar="FOLDER")
    parser.add_argument("--train_only", action="store_true", help="while you develop a model")
    args = parser.parse_args()
    try:
        photos, captioner = list(photographs()), Captioner.load(args.model)
        train = set(json.loads((args.clevr_change / "splits.json").read_text())["train"])
        present = {int(path.stem[-6:]) for path in args.clevr_change.glob("images/CLEVR_*.png")}
        present &= set(range(COLOUR_SCENES))
        groups = {"train": present & train, "others": set() if args.train_only else present - train}
        columns = {
            name: judge(captioner, args.clevr_change, sorted(scenes))
            for name, scenes in groups.items()
            if scenes
        }
        flagged = sum(bool(r.unfamiliar) for r in captioner.batch(zip(photos, photos, strict=True)))
        split = "validation" if args.train_only else "test"
        scenes = locate_model(args.model).read_settings().data.synthetic
        named = judge_objects(captioner, scenes, split)
    except (UserError, OSError) as error:
        sys.exit(str(error))
    rows = [[row, *(c[row] for c in columns.values())] for row in next(iter(columns.values()), ())]
    print(format_table(["CLEVR-Change, %", *columns], rows))
    print(f"Photographs flagged: {flagged} of {len(photos)}")
    print(f"Right type and object, of the changed synthetic {split} pairs: {named:.1f}%")


if __name__ == "__main__":
    main()
