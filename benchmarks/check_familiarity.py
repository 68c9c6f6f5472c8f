"""How often `shapes` flags a pair as unfamiliar, so that the default gives it to `photos`.

    python -m benchmarks.check_familiarity [--clevr_change=FOLDER] [--model=DIR]

It should flag few synthetic and CLEVR-Change pairs, and all of those that are edited in ways that
it cannot describe. FOLDER is as for `check_transfer`, and the pasted photographs are the same.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps

from benchmarks.check_transfer import photographs
from medic_jax import Captioner
from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.io.table_formats import format_table

Pair = tuple[Image.Image, Image.Image]

_SYNTHETIC_PAIRS = 600


def clevr_change(folder: Path) -> Iterator[Pair]:
    """Yields each scene's changed pair, and then its unchanged one."""
    for before in sorted(folder.glob("images/CLEVR_*.png")):
        for kind in ("sc_images/CLEVR_semantic", "nsc_images/CLEVR_nonsemantic"):
            after = folder / f"{kind}_{before.stem[-6:]}.png"
            yield Image.open(before).convert("RGB"), Image.open(after).convert("RGB")


def edits() -> dict[str, Callable[[Image.Image], Image.Image]]:
    random, photos = np.random.default_rng(1), list(photographs())

    def paste(image: Image.Image) -> Image.Image:
        side, edited = int(image.height * random.uniform(0.15, 0.3)), image.copy()
        left, top = (int(random.integers(length - side)) for length in image.size)
        with Image.open(photos[int(random.integers(len(photos)))]) as photo:
            edited.paste(photo.convert("RGB").resize((side, side)), (left, top))
        return edited

    def add_triangle(image: Image.Image) -> Image.Image:
        radius, edited = image.height * random.uniform(0.08, 0.15), image.copy()
        x = random.uniform(radius, image.width - radius)
        y = random.uniform(image.height / 3, image.height - radius)
        colour = tuple(random.integers(256, size=3).tolist())
        ImageDraw.Draw(edited).regular_polygon((x, y, radius), 3, fill=colour)
        return edited

    return {
        "A pasted photograph": paste,
        "A triangle": add_triangle,
        "Grey": ImageOps.grayscale,
        "Half as bright": lambda image: ImageEnhance.Brightness(image).enhance(0.5),
        "Blurred": lambda image: image.filter(ImageFilter.GaussianBlur(image.height / 60)),
        "Mirrored": ImageOps.mirror,
    }


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="shapes", metavar="DIR")
    parser.add_argument("--clevr_change", type=Path, metavar="FOLDER")
    args = parser.parse_args()
    captioner = Captioner.load(args.model)
    scenes = captioner.settings.data.synthetic
    rendered = generate(
        scenes.seed,
        "test",
        _SYNTHETIC_PAIRS,
        size=scenes.image_size,
        viewpoint=scenes.viewpoint,
        objects=scenes.objects,
    )
    synthetic = [(Image.fromarray(pair.before), Image.fromarray(pair.after)) for pair in rendered]
    groups = {"Synthetic": synthetic}
    if args.clevr_change:
        groups["CLEVR-Change"] = list(clevr_change(args.clevr_change))
    unchanged = synthetic[5::6]  # The stream cycles through the types, and no change is the last.
    for name, edit in edits().items():
        groups[name] = [(before, edit(after)) for before, after in unchanged]
    rows = [
        [name, len(pairs), sum(bool(result.unfamiliar) for result in captioner.batch(pairs))]
        for name, pairs in groups.items()
    ]
    print(format_table(["", "pairs", "flagged"], rows))


if __name__ == "__main__":
    main()
