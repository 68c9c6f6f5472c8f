"""The page on which a user looks through captioned pairs, and corrects them for training."""

import collections
import logging
import os
import shlex
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from medic_jax.captioning.regions import Region, on_first_page
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.report import review_files
from medic_jax.report.gallery import colours_of, to_script_json, webp_address
from medic_jax.report.rendering import render
from medic_jax.report.review_files import Paths
from medic_jax.vision import alignment

logger = logging.getLogger(__name__)

PICTURE_BYTES = 90_000_000  # All images share these, down to `MIN_IMAGE_BYTES` for each.
MIN_IMAGE_BYTES = 11_250
_SIDE, _QUALITY = 800, 65

Record = Mapping[str, Any]


def write_review(
    path: Path,
    records: Sequence[Record],
    paths: Sequence[Paths],
    types: Sequence[str],
    read_pair: Callable[[int], Sequence[Image.Image]],
    *,
    model: str = "photos",
    corrections: Mapping[str, Record] | None = None,
) -> None:
    """Writes the review page.

    Args:
        records: What `medic caption` gives for each pair, errors included.
        paths: Each record's two images.
        types: The types to offer. The page lets the user add others.
        read_pair: Loads the two images of the record at an index, as the model saw them.
        model: The model that the page's command extends.
        corrections: The `caption`, `type` and `regions` to start from, by the pair's fingerprint.
    """
    image_bytes = max(PICTURE_BYTES // (2 * len(records)), MIN_IMAGE_BYTES)

    def describe(row: int, record: Record, pair: Paths) -> dict[str, Any]:
        described = _describe(record)
        if described["error"]:
            return described
        try:
            before, after = read_pair(row)
            pictures = _pictures(before, after, record, image_bytes)
            return described | pictures | {"fingerprint": review_files.fingerprint(pair)}
        except (UserError, OSError) as error:  # The file has changed since it was captioned.
            logger.warning("%s", error)
            return described | {"error": str(error)}

    with ThreadPoolExecutor(min(os.cpu_count() or 1, 4)) as pool:
        pairs = list(pool.map(describe, range(len(records)), records, paths))
    earlier = _earlier_fingerprint(pairs, records, paths)
    root = review_files.root_of([x for x, y in zip(paths, pairs, strict=True) if not y["error"]])
    for pair, sides in zip(pairs, paths, strict=True):
        pair["paths"] = [review_files.relative(x, root) for x in sides if not x.is_dir()]
        pair["error"] = pair["error"] and review_files.without_folders(pair["error"], sides, root)
    captioned = [pair for pair in pairs if not pair["error"]]
    _add_corrections(captioned, corrections or {})
    fingerprint = files.fingerprint(sorted(pair["fingerprint"] for pair in captioned))
    data = {
        "fingerprint": fingerprint,
        "corrections": files.fingerprint([fingerprint, corrections]),
        "earlier": earlier,
        "manifest": f"{path.stem}_reviewed.csv",
        "types": types,
        "colours": colours_of(types),
        "pairs": pairs,
    }
    values = {
        "title": path.stem,
        "models": sorted({review_files.model_name(x["model"]) for x in records if "model" in x}),
        "pairs": pairs,
        "data": to_script_json(data),
        "example": captioned[0]["paths"][0] if captioned else "your images",
        **_commands(review_files.model_name(model), "." if root == Path.cwd() else "FOLDER"),
    }
    files.write_text(path, render("review.html", **values))


def _commands(model: str, root: str) -> dict[str, str]:
    workdir = "runs/mine_2" if Path(model) == Path("runs/mine") else "runs/mine"
    command = (
        f"medic extend --model={shlex.quote(model)} --config=custom --config.data.source=FILE "
        f"--config.data.root={root} --workdir={workdir}"
    )
    return {"command": command, "workdir": workdir, "root": root}


def _add_corrections(pairs: Sequence[dict[str, Any]], corrections: Mapping[str, Record]) -> None:
    """Numbers the fingerprints of pairs that repeat another's pictures, and looks each one up."""
    seen = collections.Counter[str]()
    for pair in pairs:
        seen[pair["fingerprint"]] += 1
        if (copy := seen[pair["fingerprint"]]) > 1:
            pair["fingerprint"] += f"-{copy}"
        pair["correction"] = corrections.get(pair["fingerprint"])
    if absent := len(corrections.keys() - {pair["fingerprint"] for pair in pairs}):
        logger.warning("%d corrected pairs have pictures that are not on this page.", absent)


def _earlier_fingerprint(
    pairs: Sequence[Record], records: Sequence[Record], paths: Sequence[Paths]
) -> str:
    """The hash under which the previous release had the browser store this page's corrections."""
    earlier = []
    for pair, record, sides in zip(pairs, records, paths, strict=True):
        old = _describe(record) | {"names": [record["before"], record["after"]]}
        if not pair["error"]:
            boxes = [100 * np.divide(x["box"], pair["canvas"] * 2) for x in pair["regions"]]
            old |= {
                **{name: pair[name] for name in ("images", "aligned")},
                "aspect": pair["canvas"][0] / pair["canvas"][1],
                "boxes": np.round(boxes, 2).tolist(),
                "paths": [str(side.resolve()) for side in sides],
            }
        earlier.append(old)
    return files.fingerprint(earlier)


def _describe(record: Record) -> dict[str, Any]:
    return {
        **{name: record.get(name, "") for name in ("id", "caption", "error")},
        **{name: record.get(name) for name in ("changed", "confidence", "unfamiliar")},
        "conditions": record.get("conditions", []),
        "page": _page(record),
        "texts": [region["text"] for region in record.get("regions", ()) if region["text"]],
        "type": record.get("change_type") or "",
    }


def _page(record: Record) -> int | None:
    """The page that is shown, if the changes are not all on the first."""
    pages = [region["page"] for region in record.get("regions", ())]
    return pages[0] if max(pages, default=1) > 1 else None


def _pictures(
    before: Image.Image, after: Image.Image, record: Record, image_bytes: int
) -> dict[str, Any]:
    """Both images in one frame, the `canvas`, and the boxes in pixels of the after image."""
    size = after.size
    resized = {"taller", "shorter", "wider", "narrower"}.intersection(record.get("conditions", ()))
    if resized:
        before, after = _on_one_canvas(before, after, is_as_wide=resized <= {"taller", "shorter"})
    shown = on_first_page([Region(**region) for region in record["regions"]])
    old, new = (Image.fromarray(alignment.shrink(np.asarray(x), _SIDE)) for x in (before, after))
    # Aligning a screen, or a picture that grew, would hide the very change.
    is_screen = old.size == new.size and np.mean(np.asarray(old) == np.asarray(new)) > 0.5
    aligned = old if resized or is_screen else alignment.align(old, new, quick=True)
    return {
        "images": _encode([aligned, new], new.size, image_bytes),
        "canvas": after.size,
        "size": size,
        "aligned": aligned is not old,
        "regions": [{"box": x.box, "type": x.type, "object": x.object} for x in shown],
        "drawable": list(record.get("pages", [1, 1])) == [1, 1],  # Training reads no other page.
    }


def _on_one_canvas(
    before: Image.Image, after: Image.Image, *, is_as_wide: bool
) -> tuple[Image.Image, Image.Image]:
    """Puts each in the top left corner of a grey canvas that holds both."""
    if is_as_wide:
        before = before.resize((after.width, max(before.height * after.width // before.width, 1)))
    size = max(before.width, after.width), max(before.height, after.height)
    old, new = (Image.new("RGB", size, "lightgrey") for _ in range(2))
    old.paste(before)
    new.paste(after)
    return old, new


def _encode(images: Sequence[Image.Image], size: tuple[int, int], image_bytes: int) -> list[str]:
    """Encodes images at one size: `size`, or less until they average at most `image_bytes`."""
    while True:
        encoded = [webp_address(image.resize(size), _QUALITY) for image in images]
        if (excess := sum(map(len, encoded)) / (len(images) * image_bytes)) <= 1:
            return encoded
        scale = max(0.95 / excess**0.6, 0.5)  # Bytes fall a little slower than the area does.
        size = int(scale * size[0]) or 1, int(scale * size[1]) or 1
