"""Renders a result as HTML for the web page, in plain words and with its pictures embedded."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import jinja2
import numpy as np
from PIL import Image

from medic_jax.api import UNFAMILIAR, Captioner
from medic_jax.captioning.drawing import overlay
from medic_jax.captioning.regions import on_first_page
from medic_jax.captioning.result import Result
from medic_jax.models.spec import ModelSpec
from medic_jax.text.taxonomy import NO_CHANGE
from medic_jax.vision import alignment

_SIDE = 640  # The longer side of every picture on the page, in pixels.
_PLAIN_NAMES = {
    "add": "something appeared",
    "drop": "something disappeared",
    "move": "something moved",
    "replace": "something was replaced",
    "text": "writing changed",
    "change": "something changed",
    "color": "a colour changed",
    "texture": "a material changed",
    NO_CHANGE: "nothing changed",
}

templates = jinja2.Environment(
    loader=jinja2.PackageLoader(__package__), autoescape=True, undefined=jinja2.StrictUndefined
)
templates.filters["plain"] = lambda name: _PLAIN_NAMES.get(name, name)
templates.filters["percent"] = "{:.0%}".format


class Disputed(NamedTuple):
    """The type of change that a caption states, and the routers' probability of it."""

    kind: str
    probability: float


def render_answer(captioner: Captioner, pair: Sequence[Image.Image], result: Result) -> str:
    """Renders a result that has heat maps."""
    is_trained = result.model != captioner.photos_name
    before, after = map(_scaled, pair)
    aligns = is_trained and captioner.settings.features.align
    old = alignment.align(before, after) if aligns else before
    maps = _draw_maps(old, after, result, is_trained)
    scale = overlay(Image.new("L", (128, 1), "grey"), np.linspace(0, 1, 128)[None])
    return templates.get_template("answer.html").render(
        result=result,
        is_trained=is_trained,
        warning=UNFAMILIAR if result.unfamiliar else None,
        disputed=disputed(captioner.spec, result)
        if is_trained and result.confidence != 1
        else None,
        before=before,
        after=after,
        boxes=[100 * np.divide(x.box, pair[1].size * 2) for x in on_first_page(result.regions)],
        has_pages=any(region.page > 1 for region in result.regions),
        maps=maps,
        legend=scale,
        preview=preview,
    )


def disputed(spec: ModelSpec, result: Result) -> Disputed | None:
    """Returns what the caption states, if the routers' choice or their longest bar is another."""
    shares, changed = result.type_probabilities, spec.change_said(result.caption)
    if not shares or changed is None:
        return None
    if stated := spec.types_said(result.caption) or (() if changed else (NO_CHANGE,)):
        agrees = {result.change_type, max(shares, key=shares.__getitem__)} <= set(stated)
        return None if agrees else Disputed(stated[0], shares.get(stated[0], 0))
    # Without rules for its words, the caption says only that something changed.
    return None if result.changed else Disputed("change", 1 - shares[NO_CHANGE])


def preview(image: Image.Image) -> str:
    """Returns a data URL of the image at the page's size, as a JPEG that any browser shows."""
    _scaled(image).save(buffer := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"


def _scaled(image: Image.Image) -> Image.Image:
    """Scales an image to the page's size. A thin strip is widened, so that it can be seen."""
    width, height = (max(round(_SIDE * side / max(image.size)), _SIDE // 4) for side in image.size)
    return image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)


def _draw_maps(
    before: Image.Image, after: Image.Image, result: Result, is_trained: bool
) -> dict[str, Image.Image]:
    """The images are grey under the maps, so that a red object cannot be taken for evidence."""
    assert result.image_maps is not None
    before, after = before.convert("L"), after.convert("L")
    maps = {
        "Signs of change, before": overlay(before, result.image_maps[0]),
        "Signs of change, after": overlay(after, result.image_maps[1]),
    }
    # For `photos`, the decoder's map only repeats the boxes.
    if is_trained and (grid := (result.heat_maps or {}).get("decoder")) is not None:
        both = Image.blend(before.resize(after.size), after, 0.5)
        maps["Attention while writing, both pictures"] = overlay(both, grid)
    return maps
