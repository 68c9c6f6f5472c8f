"""Writes seeded inputs into the working directory: python -m benchmarks.features.inputs NAME N"""

import json
import random
import shutil
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks import learning_curve
from medic_jax.io.table_formats import format_csv

_SIDES = "before", "after"
_DISTINCT_COLLAGES = 200
_OBJECT = (
    ("the small", "the tiny", "the large", "the big", "the"),
    ("gray", "red", "blue", "green", "brown", "purple", "cyan", "yellow"),
    ("rubber", "matte", "metal", "shiny"),
    ("cube", "block", "sphere", "ball", "cylinder", "thing"),
)
_RELATIONS = ("behind", "in front of", "that is left of", "on the right side of")
_ENDINGS = ("became red", "turned shiny", "has appeared", "is no longer there", "moved")
_SCREENS = ((1280, 800), (1440, 900), (1366, 768), (390, 844), (1920, 1080))


def nothing(_: int) -> None:
    pass


def example(_: int) -> None:
    for name in ("monday.jpg", "tuesday.jpg"):
        shutil.copy(Path(__file__).parents[2] / "docs/images" / name, name)


def collages(count: int) -> None:
    """Captioned views of a lawn, two thirds of them changed. Later ones repeat those, tinted."""
    rows = learning_curve.write_pairs(Path("images"), min(count, _DISTINCT_COLLAGES), seed=3)
    rng = np.random.default_rng(0)
    for number in range(len(rows), count):
        row, tint = rows[number % _DISTINCT_COLLAGES], rng.uniform(0.6, 1, (3, 1))
        names = {side: f"images/{number}_{side}.jpg" for side in _SIDES}
        for side, name in names.items():
            with Image.open(row[side]) as image:
                image.convert("RGB", tuple((tint * np.eye(3, 4)).flat)).save(name, quality=90)
        rows.append({**row, **names, "id": str(number)})
    learning_curve.write_manifest(Path("pairs.csv"), rows)


def screenshots(count: int) -> None:
    """Price lists of several sizes. One pair in 20 has another price, and the rest are equal."""
    font = ImageFont.load_default(18)
    for number in range(count):
        for side in _SIDES:
            rng, (width, height) = random.Random(number), _SCREENS[number % 7 % len(_SCREENS)]
            pen = ImageDraw.Draw(page := Image.new("RGB", (width, height), "#f4f5f7"))
            pen.rectangle((0, 0, width, 52), "#24407a")
            for line, top in enumerate(range(74, height - 30, 44)):
                is_edited = (side, number % 20, line) == ("after", 0, 3)
                pen.text((24, top), " ".join(map(rng.choice, _OBJECT)), "#222222", font)
                price = f"{rng.uniform(10, 50) + 37 * is_edited:.2f}"
                pen.text((width - 24, top), price, "#222222", font, anchor="ra")
                pen.line((24, top + 32, width - 24, top + 32), "#cccccc")
            page.save(f"{number}_{side}.png")
    _write_manifest(_SIDES, ([f"{n}_{side}.png" for side in _SIDES] for n in range(count)))


def captions(count: int) -> None:
    """Two systems' captions and five references a pair, nearly all distinct."""
    rng = random.Random(0)
    for name, each in ("a", 1), ("b", 1), ("references", 5):
        texts = {n: [_caption(rng, n) for _ in range(each)] for n in range(count)}
        Path(f"{name}.json").write_text(json.dumps(texts))


def download(count: int) -> None:
    """CLEVR-DC's layout, with images of noise that are 32 pixels square."""
    rng = np.random.default_rng(0)
    for side in ("bef", "aft"):
        Path(side).mkdir()
        for n in range(count):
            Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype="u1")).save(f"{side}/{n}.png")
    words = random.Random(0)
    texts = {n: [_caption(words, n) for _ in range(5)] for n in range(count)}
    Path("captions.json").write_text(json.dumps(texts))
    Path("split.json").write_text(json.dumps({"train": list(range(count))}))


def long_manifest(count: int) -> None:
    """Captioned pairs of empty files."""
    for side in _SIDES:
        Path(side).mkdir()
        for n in range(count):
            Path(f"{side}/{n}.jpg").touch()
    rng = random.Random(0)
    rows = ([str(n), f"before/{n}.jpg", f"after/{n}.jpg", _caption(rng, n)] for n in range(count))
    _write_manifest(("id", *_SIDES, "caption"), rows)


def _caption(rng: random.Random, pair: int) -> str:
    words = map(rng.choice, (*_OBJECT, _RELATIONS, *_OBJECT))
    return f"{' '.join(words)} {_ENDINGS[pair % len(_ENDINGS)]}."


def _write_manifest(header: Sequence[str], rows: Iterable[list[str]]) -> None:
    Path("pairs.csv").write_text(format_csv(header, list(rows)))


if __name__ == "__main__":
    globals()[sys.argv[1]](int(sys.argv[2]))
