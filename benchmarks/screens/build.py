"""Renders a split's pairs: python -m benchmarks.screens.build test FOLDER --packages=FOLDER

It needs Debian 12 with Chromium and npm. It writes the pictures and FOLDER/pairs.jsonl, which is a
manifest for `medic caption --pairs`. Running it again resumes.
"""

import argparse
import itertools
import json
import random
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageChops
from playwright.sync_api import Page, sync_playwright
from tqdm import tqdm

from benchmarks.screens import sources
from benchmarks.screens.browser import Chromium, Renderer, View, screenshot

COUNTS = {"development": 200, "test": 300}
# An edit that is listed twice is made twice as often. The first four change text.
EDITS = ["digit", "number", "letter", "word"] * 2 + ["text_colour", "bold", "background"]
EDITS += ["light_grey", "hidden", "removed", "inserted", "moved", "swapped", "appended"]
EDITS += ["inserted", "moved"]
RENDERINGS = ["lcd", "no_hinting", "full_hinting", "nudged_elements", "nudged_page"]
RENDERINGS += ["ratio_1.5", "ratio_2", "jpeg"]
VIEWPORTS = (
    (1280, 720),
    (1280, 800),
    (1366, 768),
    (1440, 900),
    (1024, 768),
    (390, 844),
    (360, 740),
)
MAX_HEIGHT = 4000  # In pixels of the picture.
TOLERANCE = 4  # The CSS pixels by which a harmless re-rendering may shift a block or hide a word.


class UnsuitableError(Exception):
    """The page that was drawn cannot give the pair that is wanted."""


def check_harmless(before: Page, after: Page) -> None:
    """Checks that blocks stay in place, words stay on their lines, and charts keep their labels."""
    first, second = (tab.evaluate("layout.measure()") for tab in (before, after))
    places = first["places"].keys() & second["places"].keys()
    # A few things may cross the edge of the measured area, which lies outside the screenshot.
    if len(places) < max(20, 0.95 * len(first["places"] | second["places"])):
        raise UnsuitableError("the page is empty, or its content differs")
    shift = max(abs(np.subtract(first["places"][x], second["places"][x])).max() for x in places)
    if shift > TOLERANCE or first["labels"] != second["labels"]:
        raise UnsuitableError("the re-rendering alters the layout")


def check_visible(plain: Image.Image, edited: Image.Image, box: list[int], ratio: float) -> None:
    """Checks that some pixels of the box differ strongly, or that much of it differs faintly."""
    area = box[0], box[1], box[2], box[3]
    difference = np.asarray(ImageChops.difference(plain.crop(area), edited.crop(area))).max(-1)
    if (difference >= 48).sum() < 10 * ratio**2 and (difference >= 12).mean() < 0.3:
        raise UnsuitableError("the edit is not visible")


def draw_renderers(rng: random.Random, rendering: str) -> list[Renderer]:
    if rendering.startswith("ratio_"):
        return rng.sample([Renderer(), Renderer(ratio=float(rendering.removeprefix("ratio_")))], 2)
    ratio = 2 if rng.random() < 0.15 else 1
    if rendering in ("lcd", "no_hinting", "full_hinting"):
        return rng.sample([Renderer("plain", ratio), Renderer(rendering, ratio)], 2)
    return [Renderer(rng.choice(["plain", "lcd", "no_hinting", "full_hinting"]), ratio)] * 2


def render_pair(
    chromium: Chromium,
    rng: random.Random,
    view: View,
    renderers: list[Renderer],
    edit: str | None,
    rendering: str,
) -> tuple[list[Image.Image], dict[str, Any]]:
    """Returns the two pictures, and the box and words of the edit."""
    first = chromium.show("before", view, renderers[0])
    second = chromium.show("after", view, renderers[1])
    if rendering.startswith("nudged_"):
        second.evaluate("x => nudge(x)", [rendering, rng.randrange(1, 2**31 - 1)])
    check_harmless(first, second)
    after = plain = screenshot(second, view)
    labels = {"box": None, "words": None}
    if edit:
        if not (made := second.evaluate("x => edit(x)", [edit, rng.randrange(1, 2**31 - 1)])):
            raise UnsuitableError("there is no place for the edit")
        after, ratio = screenshot(second, view), renderers[1].ratio
        box = np.clip(np.multiply(made["box"], ratio).round(), 0, after.size * 2).astype(int)
        if (box[2:] <= box[:2]).any():
            raise UnsuitableError("the edit is outside the picture")
        check_visible(plain, after, box.tolist(), ratio)
        labels = made | {"box": box.tolist()}
    before = screenshot(first, view)
    if rendering in ("none", "jpeg"):
        again = plain
    elif before == plain:
        raise UnsuitableError("the re-rendering alters no pixel")
    else:
        again = screenshot(chromium.show("before", view, renderers[0]), view)
    if again != before:
        raise UnsuitableError("the page does not render the same twice")
    return [before, after], labels


def make_pair(
    chromium: Chromium, split: str, index: int, folder: Path, packages: Path
) -> dict[str, Any]:
    """Saves one pair. Its edit and rendering are fixed first, so hard kinds keep their share."""
    name = f"{split}_{index:03d}"
    rng = random.Random(name)
    edit = EDITS[index // 2 % len(EDITS)] if index % 2 else None
    rendering = (
        rng.choice((*RENDERINGS, "none")) if edit else RENDERINGS[index // 2 % len(RENDERINGS)]
    )
    for attempt in itertools.count():
        rng = random.Random(f"{name} {attempt}")
        choices = sources.SOURCES[split]
        (source,) = rng.choices(choices, [x.weight for x in choices])
        page, path = rng.choice(list(sources.pages(source, packages).items()))
        renderers = draw_renderers(rng, rendering)
        ratios = [x.ratio for x in renderers]
        is_full = edit == "appended" or rng.random() < 0.12
        view = View(
            path,
            *rng.choice(VIEWPORTS),
            full_height=2 * int(MAX_HEIGHT / max(ratios) / 2) if is_full else 0,
            scroll=0 if is_full or rng.random() < 0.5 else rng.random(),
            dark=rng.random() < 0.4,
            dark_class=source.dark_class,
        )
        try:
            pictures, labels = render_pair(chromium, rng, view, renderers, edit, rendering)
            break
        except UnsuitableError as reason:
            tqdm.write(f"{name} ({edit}, {rendering}) is drawn again, as {reason}: {path.name}")
    files = {side: f"{name}_{side}.png" for side in ("before", "after")}
    if rendering == "jpeg":
        side = rng.choice(list(files))
        files[side] = f"{name}_{side}.jpg"
    for file, picture in zip(files.values(), pictures, strict=True):
        picture.save(folder / file, quality=rng.randint(85, 95), compress_level=3)
    record = {"id": name, **files, "changed": bool(edit), "edit": edit, "rendering": rendering}
    return record | labels | {"ratios": ratios, "source": source.package, "page": page}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("split", choices=COUNTS)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--packages", type=Path, required=True, help="where to keep downloads")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    manifest = args.folder / "pairs.jsonl"
    with sync_playwright() as playwright, manifest.open("a") as file:
        chromium = Chromium(playwright, args.packages)
        for index in tqdm(range(len(manifest.read_text().splitlines()), COUNTS[args.split])):
            record = make_pair(chromium, args.split, index, args.folder, args.packages)
            print(json.dumps(record), file=file, flush=True)


if __name__ == "__main__":
    main()
