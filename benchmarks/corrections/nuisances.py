"""Corrects ten pairs in which only a clock or a tree differs, and counts the alarms that remain.

python -m benchmarks.corrections.nuisances [--seed=N]
"""

import argparse
import functools
import itertools
from collections.abc import Callable

import numpy as np
from numpy.random import Generator
from PIL import Image, ImageDraw

from benchmarks.corrections.common import DRAWS, survey_images
from benchmarks.photos import generated, measures
from medic_jax.io.table_formats import format_table
from medic_jax.photos.corrections.candidates import Surveyed
from medic_jax.photos.corrections.learning import Corrected, caption, learn
from medic_jax.photos.corrections.lessons import Correction
from medic_jax.text.taxonomy import NO_CHANGE, PHOTOS

CORRECTED, TESTED = 10, 18

Nuisance = Callable[[ImageDraw.ImageDraw, Generator], None]


def time_stamp(pen: ImageDraw.ImageDraw, rng: Generator) -> None:
    text = "{:02}:{:02}:{:02}".format(*rng.integers((24, 60, 60)))
    pen.text((8, 4), text, "white", font_size=22, stroke_width=1, stroke_fill="black")


def clock(pen: ImageDraw.ImageDraw, rng: Generator) -> None:
    pen.circle((376, 40), 34, "white", "black", 3)
    for length, angle in zip((18, 28), rng.uniform(0, 2 * np.pi, 2), strict=True):
        pen.line((376, 40, 376 + length * np.cos(angle), 40 + length * np.sin(angle)), "black", 4)


def tree(pen: ImageDraw.ImageDraw, rng: Generator) -> None:
    """Its leaves are the same in every picture, and each branch bends by a gust of its own."""
    leaves = np.random.default_rng(0)
    for angle in np.linspace(-1.3, 0.1, 6) + rng.normal(0, 0.12, 6):
        tip = (0, 312) + 105 * np.array([np.cos(angle), np.sin(angle)])
        pen.line((0, 312, *tip), (70, 45, 20), 3)
        for centre in tip + leaves.normal(0, 8, (25, 2)):
            pen.circle(tuple(centre), 3, tuple(leaves.integers((20, 70, 10), (80, 170, 60))))


@functools.cache
def pair(
    nuisance: Nuisance, kind: str, seed: tuple[int, ...]
) -> tuple[Surveyed, list[tuple[float, ...]]]:
    rng, view = np.random.default_rng(seed), generated.background(np.random.default_rng(seed[0]))
    plain = generated.collage(rng, kind, view)
    before, after = images = [Image.fromarray(x) for x in plain[:2]]
    for image in images:
        nuisance(ImageDraw.Draw(image), rng)
    drawn = plain._replace(before=np.asarray(before), after=np.asarray(after))
    return survey_images(*map(Image.fromarray, generated.photographed(rng, drawn)[:2])), plain.boxes


def count(nuisance: Nuisance, seed: int) -> list[str]:
    """Returns the alarms and the true changes found: before, and after each draw."""
    quiet = [pair(nuisance, NO_CHANGE, (seed, 0, n))[0] for n in range(TESTED)]
    changed = [pair(nuisance, PHOTOS.changes[n % 6], (seed, 1, n)) for n in range(TESTED)]
    # A user corrects the pairs that raise an alarm.
    others = (pair(nuisance, NO_CHANGE, (seed, 2, n))[0] for n in range(5 * CORRECTED))
    pool = list(itertools.islice((x for x in others if x.findings.groups), 2 * CORRECTED))
    memories = [learn([])]
    for draw in range(DRAWS):
        chosen = np.random.default_rng(draw).permutation(len(pool))[:CORRECTED]
        memories.append(learn([Corrected(str(n), pool[n], Correction(NO_CHANGE)) for n in chosen]))
    alarms = [sum(bool(caption(x, memory).changed) for x in quiet) for memory in memories]
    size = (generated.WIDTH, generated.HEIGHT) * 2
    found = [
        sum(
            any(
                measures.is_placed(np.divide(r.box, size).tolist(), boxes)
                for r in caption(x, memory).regions
            )
            for x, boxes in changed
        )
        for memory in memories
    ]
    return [text for x in (alarms, found) for text in (str(x[0]), ", ".join(map(str, x[1:])))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=2, help="chooses the view and the pairs")
    seed = parser.parse_args().seed
    rows = [[x.__name__, *count(x, seed)] for x in (time_stamp, clock, tree)]
    print(format_table([f"Of {TESTED} pairs", "Alarms", "After", "Changes found", "After"], rows))


if __name__ == "__main__":
    main()
