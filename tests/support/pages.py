"""Files of several pages, and a stand-in for `PhotoModel` that boxes the pixels that differ."""

import io

import numpy as np
from PIL import Image, ImageChops

from medic_jax import Captioner, Result, api
from medic_jax.captioning.photographs import PhotoCaptioner
from medic_jax.captioning.regions import Region

FORMATS = {"TIFF": {}, "GIF": {}, "PNG": {}, "WEBP": {"lossless": True}}


def page(shade, *spots):
    """A page of 48 by 32 pixels, with a red square of 4 pixels' side at each (x, y) of `spots`."""
    image = Image.new("RGB", (48, 32), (0, shade, 200))
    for x, y in spots:
        image.paste("red", (x, y, x + 4, y + 4))
    return image


def paged(pages, file_format="TIFF", **options):
    options = FORMATS.get(file_format, {}) | options
    pages[0].save(
        file := io.BytesIO(), file_format, save_all=True, append_images=pages[1:], **options
    )
    return file.getvalue()


class Spotter:
    """Sees a difference of over 32 levels, and keeps what it was given in `calls`."""

    def __init__(self):
        self.calls = []

    def __call__(self, pictures, options):
        self.calls.append((pictures, options))
        old, new, ignored, _ = pictures
        differs = np.max(ImageChops.difference(old.resize(new.size), new), 2) > 32
        box = Image.fromarray(differs if ignored is None else differs & ~ignored).getbbox()
        caption, kind = (f"a spot is at {box[0]}", "add") if box else ("all is still", "no_change")
        regions = (Region(box, 0.9, kind),) if box else ()
        maps = (np.eye(2), np.eye(2)) if options.heat_maps else None
        return Result(
            caption,
            bool(box),
            0.9,
            kind,
            {kind: 1},
            confidence=0.5,
            regions=regions,
            image_maps=maps,
        )


def load_with(monkeypatch, model, name="photos"):
    """Loads a captioner, and makes any later one too, with `model` in the place of `PhotoModel`."""
    monkeypatch.setattr(api, "PhotoCaptioner", lambda _, name: PhotoCaptioner(lambda: model, name))
    return Captioner.load(name)
