"""Draws one pair as an SVG figure, with the decoder's attention at each word of its caption."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageEnhance

from medic_jax.captioning.drawing import overlay
from medic_jax.captioning.regions import from_maps, on_first_page
from medic_jax.captioning.result import Result
from medic_jax.decoding.inspection import above_average, heat_maps, word_maps
from medic_jax.errors import UserError
from medic_jax.io.images import load_image
from medic_jax.report.close_up import CloseUp
from medic_jax.report.figures import Figures, write_figure
from medic_jax.report.inspection import inspect_run
from medic_jax.report.rendering import render
from medic_jax.vision import alignment

DEFAULT_PAIRS = 6  # The number drawn if no pair has a type.
_PIXELS = 480  # The longer side of each embedded image.
_DARK = "#20262c"


def draw_pair_figure(images: Sequence[Image.Image], result: Result) -> str:
    """Draws a result that has heat maps. Without the two `images`, the maps appear alone."""
    assert result.image_maps is not None
    size = images[1].size if images else result.image_maps[1].shape[::-1]
    width, height = (max(round(_PIXELS * side / max(size)), _PIXELS // 3) for side in size)
    shown = [image.resize((width, height), Image.Resampling.BICUBIC) for image in images]
    # Under a map the images are grey, so that a red object cannot be taken for attention.
    grey = [ImageEnhance.Brightness(image.convert("L")).enhance(0.8) for image in shown]
    before, after = grey or [Image.new("RGB", (width, height), _DARK)] * 2
    both = Image.blend(before, after, 0.5)

    overview = dict(zip(("Before", "After"), shown, strict=False))
    overview["Evidence before"] = overlay(before, result.image_maps[0])
    overview["Evidence after"] = overlay(after, result.image_maps[1])
    if (mean := (result.heat_maps or {}).get("decoder")) is not None:
        overview["All words"] = overlay(both, mean)
    words = [(word, overlay(both, above_average(grid))) for word, grid in result.word_maps or ()]
    return render(
        "pair.svg",
        caption=result.caption,
        overview=[(title, _data_url(image)) for title, image in overview.items()],
        words=[(word, _data_url(image)) for word, image in words],
        boxes=[
            np.divide(region.box, size * 2).tolist() for region in on_first_page(result.regions)
        ],
        aspect=height / width,
    )


def write_word_maps(
    path: Path, before: Image.Image, after: Image.Image, result: Result, *, align: bool
) -> None:
    """Writes the figure of a user's pair. With `align`, the model saw the images aligned."""
    if result.word_maps is None:
        raise UserError(
            f"The model {result.model} captioned this pair, and it has no attention maps for "
            "words. Name a trained model, such as a run or shapes, with --model."
        )
    images = alignment.align(before, after) if align else before, after
    write_figure(path, draw_pair_figure(images, result))


def choose_pairs(close_up: CloseUp, ids: Sequence[str]) -> list[int]:
    """Returns the rows of `ids`, or else of a random pair of each type, right or wrong."""
    if not ids:
        shuffled, verdicts = close_up.selection.shuffled, close_up.verdicts
        of_type = {verdicts[row].truth[0]: row for row in shuffled[::-1] if verdicts[row].truth}
        return sorted(of_type.values() or shuffled[:DEFAULT_PAIRS])
    rows = {verdict.record.id: row for row, verdict in enumerate(close_up.verdicts)}
    if unknown := [id for id in ids if id not in rows]:
        raise UserError(
            f"The {close_up.scored.name} split has no pair {unknown[0]!r}. Give an id from the "
            f"report's gallery, such as {next(iter(rows))!r}."
        )
    return [rows[id] for id in dict.fromkeys(ids)]


def add_pairs(figures: Figures, close_up: CloseUp, rows: Sequence[int], suffix: str = "") -> None:
    """Adds a figure for each of a run's `rows`, named `words_ID` and then `suffix`."""
    scored, spec = close_up.scored, close_up.scored.trained.spec
    inspection = inspect_run(scored, rows)
    maps = heat_maps(inspection)
    for at, row in enumerate(rows):
        record, prediction = close_up.verdicts[row].record, close_up.verdicts[row].prediction
        digests = () if spec.extractor.get("stored") else (record.before, record.after)
        images = [load_image(scored.images[digest]) for digest in digests]
        types = spec.changes_found(prediction.caption, prediction.change_type)
        result = Result(
            **vars(prediction),
            heat_maps={name: grids[at] for name, grids in maps.items()},
            regions=from_maps(inspection.image_maps[at], types, images[1].size) if images else (),
            image_maps=tuple(inspection.image_maps[at]),
            word_maps=word_maps(inspection, at, prediction.caption, spec.vocabulary),
        )
        figures.add(f"words_{record.id}{suffix}", draw_pair_figure(images, result))


def _data_url(image: Image.Image) -> str:
    image.save(buffer := io.BytesIO(), "JPEG", quality=92, subsampling=0)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
