"""Generates captioned image pairs from a seed.

These hold for every pair:

- Every object is at least a quarter visible. The changed object and any landmark are at least three
  quarters visible.
- An added or dropped object would be three quarters visible in the other image too, so it cannot be
  merely hidden.
- Each noun phrase identifies one object by its attributes alone.
- A relation such as "left of" holds by at least 0.7 units, the width of a small object. It is
  judged in the before image, or in the after image for `add`. Left and right hold both on the floor
  and on screen.
- A move covers at least 1.5 units. On screen it also exceeds a threshold: three times the shift
  that the camera causes, clipped to between 12.5% and 25% of the width. A drastic camera can
  therefore shift an object more than a move does.
- The number of objects never gives away the type, but it can rule one out: nothing is added to a
  full scene.

These hold for a pair with several changes:

- Each change has a different type and a different object, and the guarantees above hold for each.
- No object takes the place or look of another, so a drop and an addition cannot be mistaken for one
  object changing.
- Each change gets one sentence with no landmark, in the order `color`, `texture`, `add`, `drop`,
  `move`. The sentence's subject describes no other object in either image. The CLEVR rules recover
  exactly the pair's types.
- A pair with one change is captioned as usual. Captions fit `data.max_length=24` with up to two
  changes, and 32 with three.
"""

import dataclasses
import functools
import itertools
import random
from collections.abc import Iterator

import numpy as np

from medic_jax.datasets.records import SPLITS
from medic_jax.datasets.synthetic.captions import describe
from medic_jax.datasets.synthetic.changes import Changes, Shot, opposite, reverse, sample_changes
from medic_jax.datasets.synthetic.render import render
from medic_jax.datasets.synthetic.scene import MAX_OBJECTS
from medic_jax.errors import UserError, unknown_choice
from medic_jax.text.taxonomy import CLEVR, Types

MAX_PAIRS_PER_SCENE = 2 * len(CLEVR.names)
MAX_CHANGES = 3


@dataclasses.dataclass(frozen=True)
class SyntheticPair:
    """Two images, uint8 [height, width, 3], with their captions and the ground truth."""

    id: str
    before: np.ndarray
    after: np.ndarray
    captions: tuple[str, ...]
    changes: Changes

    @property
    def types(self) -> Types:
        return tuple(change.type for change in self.changes)


def generate(
    seed: int,
    split: str,
    count: int,
    *,
    size: tuple[int, int],
    viewpoint: float,
    objects: tuple[int, int],
    pairs_per_scene: int = 1,
    most_changes: int = 1,
) -> Iterator[SyntheticPair]:
    """Yields the first `count` pairs of an endless stream that cycles through the six types.

    Args:
        seed: Together with `split`, it determines every scene, view and caption.
        split: One of `SPLITS`. Each has a random stream of its own.
        size: The images' height and width. Scenes and captions do not depend on it.
        viewpoint: How far the camera moves, from 0 (not at all) to 1 (`views.DRASTIC`).
        objects: The fewest and the most objects in an image.
        pairs_per_scene: Up to six pairs share one image of a scene. Those beyond six are the
            same images in the other order. A shared image is one read-only array.
        most_changes: The maximum number of changes in a pair. One is of the type in the cycle.
    """
    _check_arguments(split, count, size, viewpoint, objects, pairs_per_scene, most_changes)
    height, width = size

    @functools.lru_cache(MAX_PAIRS_PER_SCENE)
    def draw(shot: Shot) -> np.ndarray:
        image = render(shot.scene, shot.view, (height, width))
        image.flags.writeable = False
        return image

    stream = sample_pairs(seed, split, viewpoint, objects, pairs_per_scene, most_changes)
    return (
        SyntheticPair(id, draw(changes[0].before), draw(changes[0].after), captions, changes)
        for id, captions, changes in itertools.islice(stream, count)
    )


def sample_pairs(
    seed: int,
    split: str,
    viewpoint: float,
    objects: tuple[int, int],
    pairs_per_scene: int = 1,
    most_changes: int = 1,
) -> Iterator[tuple[str, tuple[str, ...], Changes]]:
    """Yields the id, captions and changes of each pair of `generate`, without rendering it."""
    for first in itertools.count(step=pairs_per_scene):
        rng = random.Random(f"{seed}/{split}/{first}")
        indices = range(first, first + pairs_per_scene)
        types = [CLEVR.names[index % len(CLEVR.names)] for index in indices]
        pairs = sample_changes(rng, types[: len(CLEVR.names)], viewpoint, objects, most_changes)
        by_type = dict(zip(types, pairs, strict=False))
        pairs += [reverse(by_type[opposite(name)]) for name in types[len(pairs) :]]
        for index, changes in zip(indices, pairs, strict=True):
            yield f"{split}-{index:06d}", describe(rng, changes), changes


def _check_arguments(
    split: str,
    count: int,
    size: tuple[int, int],
    viewpoint: float,
    objects: tuple[int, int],
    pairs_per_scene: int,
    most_changes: int,
) -> None:
    if split not in SPLITS:
        raise unknown_choice("split", split, SPLITS)
    if count < 0:
        raise UserError(f"The number of pairs must be 0 or more, not {count}.")
    if len(size) != 2 or min(size) < 1:
        raise UserError(f"The picture size must be a positive (height, width), not {size}.")
    if not 0 <= viewpoint <= 1:
        raise UserError(f"The viewpoint strength must be from 0 to 1, not {viewpoint}.")
    if len(objects) != 2 or not 1 <= objects[0] < objects[1] <= MAX_OBJECTS:
        raise UserError(
            f"The object counts must be (fewest, most) from 1 to {MAX_OBJECTS}, not {objects}. "
            "The two must differ, to leave room for adding and dropping."
        )
    if not 1 <= pairs_per_scene <= MAX_PAIRS_PER_SCENE:
        raise UserError(
            f"The pairs per scene must be from 1 to {MAX_PAIRS_PER_SCENE}, not {pairs_per_scene}."
        )
    if not 1 <= most_changes <= MAX_CHANGES:
        raise UserError(f"most_changes must be from 1 to {MAX_CHANGES}, not {most_changes}.")
