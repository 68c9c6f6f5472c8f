"""How often a trained model's first region is right on synthetic pairs, and where each map points.

    python -m benchmarks.check_regions [--model=DIR] [--split=validation]

It also shows why regions do not come from the change router's own map. Shifting that router's last
kernel by a cell moves its map by a cell and leaves its verdicts nearly as they were, so nothing in
training ties the map to a place.
"""

import argparse
from typing import Any

import jax
import numpy as np

from benchmarks.photos.measures import is_placed
from medic_jax import Captioner
from medic_jax.datasets.synthetic.pairs import generate
from medic_jax.decoding.inspection import inspect_batch
from medic_jax.io.table_formats import format_table
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.text.taxonomy import CLEVR


def peak_row(name: str, maps: np.ndarray, boxes: np.ndarray) -> list[Any]:
    """How often each map's highest cell is centred in its box, and its median offset in cells."""
    cells = np.array(maps.shape[:0:-1])
    peaks = np.stack(
        np.unravel_index(maps.reshape(len(maps), -1).argmax(1), maps.shape[1:])[::-1], 1
    )
    start, end = (boxes.reshape(-1, 2, 2) * cells).swapaxes(0, 1)
    inside = ((start <= peaks + 0.5) & (peaks + 0.5 <= end)).all(1)
    offsets = np.median(peaks + 0.5 - (start + end) / 2, 0)
    return [name, 100 * inside.mean(), *(f"{offset:+.2f}" for offset in offsets)]


def with_shifted_router(variables: Any) -> Any:
    """The change router writes each cell's evidence one row higher, where its taps allow."""
    variables = jax.tree.map(np.array, variables)
    kernel = variables["params"]["medic"]["router"]["change"]["logits"]["kernel"]
    kernel[:] = np.stack([0 * kernel[0], kernel[0], kernel[1] + kernel[2]])
    return variables


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--model", default="shapes", metavar="DIR")
    parser.add_argument("--split", default="test")
    args = parser.parse_args()
    trained, captioner = TrainedModel.load(args.model), Captioner.load(args.model)
    data, spec, extractor = trained.settings.data.synthetic, trained.spec, trained.load_extractor()
    view: dict[str, Any] = {"viewpoint": data.viewpoint, "objects": data.objects}
    count = getattr(data, f"{args.split}_pairs")
    pairs = list(generate(data.seed, args.split, count, size=data.image_size, **view))
    pairs = [pair for pair in pairs if pair.changes[0].box]
    boxes, types = (
        np.array([p.changes[0].box for p in pairs]),
        np.array([p.types[0] for p in pairs]),
    )

    results = list(captioner.batch((pair.before, pair.after) for pair in pairs))
    right = np.array(
        [
            bool(r.regions)
            and is_placed(r.regions[0].box / np.tile(data.image_size[::-1], 2), [box])
            for r, box in zip(results, boxes, strict=True)
        ]
    )
    rows = [[name, sum(types == name), 100 * right[types == name].mean()] for name in CLEVR.changes]
    rows.append(["all", len(right), 100 * right.mean()])
    print(format_table(["Type", "Pairs", "First region right, %"], rows))

    chosen = np.flatnonzero(types == "color")  # As in the real CLEVR-Change pairs at hand.
    before, after = (
        extractor(np.stack([extractor.load(getattr(pairs[i], side)) for i in chosen]))
        for side in ("before", "after")
    )
    tokens = np.stack([spec.vocabulary.encode(results[i].caption, spec.max_length) for i in chosen])
    seen, shifted = (
        jax.device_get(inspect_batch(trained.model, variables, before, after, tokens))
        for variables in (trained.variables, with_shifted_router(trained.variables))
    )
    maps = {
        "router's own": seen.change_map,
        "router's own, kernel shifted": shifted.change_map,
        "decoder's attention": seen.attention_map,
        "after image's evidence": seen.image_maps[:, 1],
    }
    rows = [peak_row(name, grids, boxes[chosen]) for name, grids in maps.items()]
    print(format_table(["Map, on colour changes", "Peak in the box, %", "Right", "Down"], rows))
    verdicts = [x.change_map.mean((1, 2)) > 0 for x in (seen, shifted)]
    print(f"The shift keeps {np.sum(verdicts[0] == verdicts[1])} of {len(chosen)} verdicts.")


if __name__ == "__main__":
    main()
