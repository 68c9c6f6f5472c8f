"""Draws random pages, with one edit and in several renderings."""

import dataclasses
import io
import random

import numpy as np
from PIL import Image, ImageDraw, ImageFont

WIDTH = 520
RENDERINGS = ("same", "smoothed", "unsmoothed", "nudged", "ratio_2", "ratio_1.5", "jpeg")
EDITS = ("digit", "word", "ink", "panel", "icon", "hidden", "moved", "inserted", "removed", "grown")
WORDS = "order", "basket", "total", "north", "garden", "paper", "window", "silver", "market"
WORDS += "bridge", "account", "refund"
COLORS = "#c0392b", "#27ae60", "#2980b9", "#8e44ad", "#e67e22"


@dataclasses.dataclass(frozen=True)
class Row:
    """A card with an icon, a few words and a price."""

    words: str
    price: str
    color: str
    size: int
    ink: str = "#222222"
    panel: str = "white"
    is_round: bool = True
    indent: int = 0

    @property
    def height(self):
        return self.size + 34


def random_row(rng):
    words = " ".join(rng.sample(WORDS, rng.randint(2, 4)))
    return Row(words, f"{rng.uniform(10, 99):.2f}", rng.choice(COLORS), rng.randint(13, 19))


def random_page(rng):
    return [random_row(rng) for _ in range(rng.randint(5, 9))]


def edited(rng, rows, edit):
    """The rows after an edit, the top and bottom of the edited row, and any text that changed."""
    index = len(rows) if edit == "grown" else rng.randrange(len(rows))
    top, rows, text = 50 + sum(x.height for x in rows[:index]), list(rows), None
    if edit in ("inserted", "grown"):
        rows.insert(index, random_row(rng))
    row = rows[index]
    if edit == "removed":
        del rows[index]
    elif edit == "digit":
        place = rng.choice([0, 1, 3, 4])
        digit = rng.choice([x for x in "123456789" if x != row.price[place]])
        text = row.price, row.price[:place] + digit + row.price[place + 1 :]
        rows[index] = dataclasses.replace(row, price=text[1])
    elif edit == "word":
        text = rng.choice(row.words.split()), rng.choice([x for x in WORDS if x not in row.words])
        rows[index] = dataclasses.replace(row, words=row.words.replace(*text))
    elif edit not in ("inserted", "grown"):
        changes = {
            "ink": {"ink": rng.choice(COLORS)},
            "panel": {"panel": "#eeeeee"},
            "icon": {"is_round": False},
            "hidden": {"words": ""},
            "moved": {"indent": rng.randint(8, 40)},
        }
        rows[index] = dataclasses.replace(row, **changes[edit])
    return rows, (top, top + row.height), text


def draw(rows, rendering="same", seed=0):
    rng = random.Random(seed)
    scale = {"smoothed": 3, "ratio_2": 2, "ratio_1.5": 1.5}.get(rendering, 1)
    size = np.array([WIDTH, 2 * ((70 + sum(x.height for x in rows)) // 2)])
    image = Image.new("RGB", (size * scale).astype(int).tolist(), "#f7f8fa")
    pen = ImageDraw.Draw(image)
    pen.fontmode = "1" if rendering == "unsmoothed" else "L"

    def box(*edges):
        left, top, right, bottom = np.multiply(edges, scale).round()
        return left, top, right - 1, bottom - 1

    def write(left, baseline, text, size, ink):
        if rendering == "nudged":
            left, baseline = left + rng.randint(-1, 1), baseline + rng.randint(-1, 1)
        font = ImageFont.load_default(size * scale)
        pen.text((left * scale, baseline * scale), text, ink, font, "ls")

    pen.rectangle(box(0, 0, WIDTH, 40), "#23395d")
    write(16, 27, "Harbour Books", 20, "white")
    top = 50
    for row in rows:
        edges, middle = box(10, top, WIDTH - 10, top + row.height - 8), top + row.height / 2 - 4
        pen.rounded_rectangle(edges, 5 * scale, row.panel, "#d5d9df", int(scale))
        (pen.ellipse if row.is_round else pen.rectangle)(
            box(20, middle - 11, 42, middle + 11), row.color
        )
        write(70 + row.indent, round(middle + row.size / 3), row.words, row.size, row.ink)
        write(440, round(middle + row.size / 3), row.price, row.size, "#444444")
        top += row.height
    if rendering == "smoothed":
        image = image.reduce(scale)
    if rendering == "jpeg":
        image.save(file := io.BytesIO(), "JPEG", quality=rng.randint(75, 95))
        image = Image.open(file)
    return np.asarray(image)
