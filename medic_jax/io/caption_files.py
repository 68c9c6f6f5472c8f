"""Reads captions by id, from any file that `read_records` reads."""

import contextlib
import json
from collections.abc import Sequence
from pathlib import Path

from medic_jax.errors import UserError
from medic_jax.io.columns import DEFAULT_READING, Reading
from medic_jax.io.files import read_text
from medic_jax.io.id_clashes import Claim, distinct_ids
from medic_jax.io.record_shapes import JSON_SHAPES
from medic_jax.io.records import Record, RecordFile, read_records

KEYED = (("id", "caption"), ("before", "after", "caption"))


def read_captions(*paths: Path, reading: Reading = DEFAULT_READING) -> dict[str, list[str]]:
    """Reads each id's captions in file order. The captions of a repeated id are concatenated.

    Ids and captions are only stripped of outer whitespace. Empty captions are kept.
    """
    captions: dict[str, list[str]] = {}
    opened = [read_records(path, KEYED, reading) for path in paths]
    reading.check_found([name for file in opened for name in file.headings])
    rows = [x for file in opened for x in zip(file.records, references_in(file), strict=True)]
    ids = distinct_ids([Claim.of(key, record) for record, (key, _) in rows])
    for key, (_, (_, texts)) in zip(ids, rows, strict=True):
        captions.setdefault(key, []).extend(texts)
    return captions


def references_in(file: RecordFile) -> list[tuple[str, list[str]]]:
    """Returns each record's id and captions."""
    captions = [record.captions() for record in file.records]
    if not any(captions):
        raise UserError(f"{file.path} holds no captions. Check that it is the right file.")
    return list(zip(record_ids(file), captions, strict=True))


def predictions_in(file: RecordFile) -> list[tuple[str, list[str]]]:
    """Returns each record's id and at least one caption.

    An invalid caption, such as null, NaN or overlong text, is read as an empty one, so that a
    system's failure on one pair affects only that pair's score.
    """
    captions: list[list[str]] = [[] for _ in file.records]
    for texts, record in zip(captions, file.records, strict=True):
        with contextlib.suppress(UserError):
            texts += record.captions()
    if not any(captions):
        raise UserError(f"{file.path} holds no captions. {JSON_SHAPES}")
    return [(key, texts or [""]) for key, texts in zip(record_ids(file), captions, strict=True)]


def has_ids(file: RecordFile) -> bool:
    return any(set(layout) <= set(file.columns) for layout in KEYED)


def image_names(record: Record) -> tuple[str, str] | None:
    has_images = "before" in record.columns and "after" in record.columns
    return (record.hint("before"), record.hint("after")) if has_images else None


def record_ids(file: RecordFile) -> list[str]:
    """Returns each record's id, else its images as `before -> after`, else its number from 1."""
    if not has_ids(file):
        return [str(number) for number in range(1, len(file.records) + 1)]
    ids = fill_ids([(record.text("id"), image_names(record)) for record in file.records])
    if "" in ids:
        place = file.records[ids.index("")].place
        raise UserError(f"{place}: the id is empty. Give the caption an id, or remove it.")
    return ids


def fill_ids(rows: Sequence[tuple[str, tuple[str, str] | None]]) -> list[str]:
    """Gives a row without an id the first id that has the same images, as training does."""
    by_images = {names: key for key, names in reversed(rows) if key and names}
    return [
        key or by_images.get(names or ("", "")) or " -> ".join(names or ()) for key, names in rows
    ]


def read_image_types(path: Path, encoding: str = "") -> tuple[dict[str, tuple[str, ...]], bool]:
    """Reads the `types`, or else the `type`, of each image in a COCO annotation file.

    Other formats give no types. The returned flag says whether any image has a `types` field.
    """
    try:
        images, types = json.loads(read_text(path, encoding))["images"], {}
        for image in images:
            given = image["types"] if isinstance(image.get("types"), list) else [image.get("type")]
            if names := tuple(dict.fromkeys(name for name in given if isinstance(name, str))):
                types[str(image["id"]).strip()] = names
        return types, any(isinstance(image.get("types"), list) for image in images)
    except (UserError, ValueError, RecursionError, LookupError, TypeError, AttributeError):
        return {}, False
