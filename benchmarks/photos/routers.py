"""Trains MEDIC's routers on generated pairs, and compares them with the rules on the same regions.

    python -m benchmarks.photos.routers FOLDER/pairs.jsonl

The routers read a grid of the cues that the rules read the means of. Each pair's features are kept
in the cache, so an interrupted run resumes.
"""

import argparse
import functools
import hashlib
import pickle
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import jax
import numpy as np
import optax

from benchmarks.photos import generated
from benchmarks.photos.measures import is_placed, read_labels
from medic_jax.captioning.regions import bounds, in_pixels
from medic_jax.config.settings import MedicSettings
from medic_jax.io import files
from medic_jax.io.images import load_image
from medic_jax.io.table_formats import format_table
from medic_jax.models.medic.losses import routing_losses
from medic_jax.models.medic.routers import Routers
from medic_jax.photos.changes import THRESHOLD, Change, find_changes
from medic_jax.photos.comparison import Comparison, align, compare
from medic_jax.photos.diagnosis import by_rules, diagnose
from medic_jax.photos.networks import Networks
from medic_jax.text.taxonomy import NO_CHANGE, PHOTOS

ROUTERS = Routers(PHOTOS, MedicSettings(router_width=32))
SIDE, STEPS, BATCH_SIZE, SEEDS = 6, 1500, 64, 3

_networks = functools.cache(Networks)
_route = jax.jit(ROUTERS.apply)


class Case(NamedTuple):
    pair: Comparison
    changes: list[Change]
    type: str | None


def compared(before: np.ndarray, after: np.ndarray) -> Comparison:
    key = hashlib.sha256(before.tobytes() + after.tobytes()).hexdigest()
    if not (path := files.cache_dir() / "photo_pairs" / f"{key}.pickle").exists():
        files.write_bytes(path, pickle.dumps(compare(align(before, after), _networks().patches)))
    return pickle.loads(path.read_bytes())


def router_input(change: Change) -> np.ndarray:
    """The region's cells and its cues, as [SIDE, SIDE, cues]."""
    assert change.cells is not None
    left, top, right, bottom = in_pixels(bounds(change.cells > 0), change.cells.shape[::-1])
    grids = np.dstack([change.cells / change.cells.max(), *change.cell_cues]).astype(np.float32)
    window = cv2.resize(grids[top:bottom, left:right], (SIDE, SIDE))
    pixels = np.divide(change.pixel_cues, (2, 40, 40, 2))
    return np.dstack([window, np.tile(pixels, (SIDE, SIDE, 1))]).astype(np.float32)


def training_regions(pairs: Iterable[generated.Labelled]) -> tuple[np.ndarray, np.ndarray]:
    """A lower threshold than the model's also gives regions that are no change."""
    inputs, labels = [], []
    for one in pairs:
        for change in find_changes(compared(one.before, one.after), THRESHOLD / 2):
            is_true = bool(one.boxes) and is_placed(change.box, one.boxes)
            inputs.append(router_input(change))
            labels.append(PHOTOS.names.index(one.type if is_true else NO_CHANGE))
    return np.stack(inputs), np.eye(len(PHOTOS.names), dtype=bool)[labels]


def train(inputs: np.ndarray, labels: np.ndarray, seed: int) -> Any:
    optimizer = optax.adamw(optax.cosine_decay_schedule(3e-3, STEPS), weight_decay=0.05)

    def loss(variables: Any, x: jax.Array, y: jax.Array) -> Any:
        routing: Any = ROUTERS.apply(variables, x)
        return sum(routing_losses(routing, y, PHOTOS, y.any(-1)).values())

    @jax.jit
    def step(variables: Any, state: Any, x: jax.Array, y: jax.Array) -> tuple[Any, Any]:
        updates, state = optimizer.update(jax.grad(loss)(variables, x, y), state, variables)
        return optax.apply_updates(variables, updates), state

    rng, variables = np.random.default_rng(seed), ROUTERS.init(jax.random.key(seed), inputs[:1])
    state = optimizer.init(variables)
    for _ in range(STEPS):
        rows = rng.integers(len(inputs), size=BATCH_SIZE)
        turned = np.rot90(inputs[rows], int(rng.integers(4)), (1, 2))
        variables, state = step(variables, state, turned, labels[rows])
    return variables


def accuracies(cases: Sequence[Case], variables: Any = None) -> tuple[float, float]:
    """Changed or not, and type, in percent: by the routers with these weights, or by the rules."""

    def route(change: Change) -> Any:
        return _route(variables, router_input(change)[None])

    def by_routers(change: Change) -> dict[str, float]:
        shares = jax.nn.softmax(route(change).type_logits[0]).tolist()
        return dict(zip(PHOTOS.changes, shares, strict=True))

    noticed: dict[bool, list[bool]] = {True: [], False: []}
    typed = []
    for pair, changes, kind in cases:
        kept = [change for change in changes if not variables or route(change).changed[0]]
        found = diagnose(pair, kept, by_routers if variables else by_rules)
        noticed[kind != NO_CHANGE].append(bool(found) == (kind != NO_CHANGE))
        if kind not in (None, NO_CHANGE):
            typed.append(bool(found) and found[0].type == kind)
    return 50 * float(sum(map(np.mean, noticed.values()))), 100 * float(np.mean(typed))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("pairs", type=Path)
    parser.add_argument("--training_pairs", type=int, default=560)
    parser.add_argument("--only", choices=["development"], help="while you choose thresholds")
    args = parser.parse_args()

    def case(before: np.ndarray, after: np.ndarray, kind: str | None) -> Case:
        pair = compared(before, after)
        return Case(pair, find_changes(pair), kind)

    regions = training_regions(generated.pairs(args.training_pairs, seed=1))
    trained = [train(*regions, seed) for seed in range(SEEDS)]
    parts = {"generated": [case(*one[:3]) for one in generated.pairs(140, seed=2)]}
    for label in (x for x in read_labels(args.pairs) if not (args.only and x.held_out)):
        before, after = (np.asarray(load_image(path)) for path in label.paths)
        name = "held-out groups" if label.held_out else "development groups"
        parts.setdefault(name, []).append(case(before, after, label.type))
    rows = []
    for name, cases in parts.items():
        rules, routers = accuracies(cases), np.array([accuracies(cases, x) for x in trained])
        ranges = (f"{x.mean():.1f} ({x.min():.1f} to {x.max():.1f})" for x in routers.T)
        rows.append([name, len(cases), *rules, *ranges])
    print(f"The routers trained on {len(regions[0])} regions, with {SEEDS} seeds.")
    headings = ["Pairs", "", "Rules: changed", "Rules: type", "Routers: changed", "Routers: type"]
    print(format_table(headings, rows))


if __name__ == "__main__":
    main()
