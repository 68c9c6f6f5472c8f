"""Decides which column, or JSON field, holds each part of a record."""

import dataclasses
import functools
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from medic_jax.errors import UserError, unknown_choice
from medic_jax.io.csv_reader import heading_key

# Each part's usual headings, preferred first, as `heading_key` spells them.
_HEADINGS = {
    # A COCO record has both `image_id` and `id`, and its `id` numbers the caption.
    "id": ("imageid", "imgid", "uid", "pairid", "id", "questionid"),
    "file": ("filename", "file", "name", "image"),
    "cocoid": ("cocoid",),
    "type": ("type", "changetype"),
    "split": ("split",),
    "group": ("group",),
    "ignore": ("ignore",),
    "regions": ("regions",),
    "fingerprint": ("fingerprint",),
}
_FIRST_RELEASE = _HEADINGS | {"id": ("id", "imageid", "pairid")}
# Headings of captions. Each may also be plural, or numbered as in `caption_2`.
_CAPTIONS = ("caption", "sentence", "sent", "description")
_PREDICTIONS = (
    *("prediction", "hypothesis", "pred", "hyp", "candidate"),
    *("predictedcaption", "generatedcaption", "generatedtext"),
)
_REFERENCES = ("reference", "referencecaption", "groundtruth", "gtcaption")
_SHORT_REFERENCES = ("ref", "gt")
_VAGUE = ("text", "response", "output", "answer")
_IMAGE_WORDS = re.compile(r"image|img|filename|file|path|url")
_SIDES = (("before", "after"), ("pre", "post"), ("a", "b"), ("0", "1"), ("1", "2"))

PARTS = (
    *("id", "before", "after", "caption", "prediction", "reference"),
    *("type", "split", "group", "ignore", "regions"),
)

Columns = dict[str, list[str]]
"""The headings of each part that a file has."""
Layout = tuple[str, ...]
"""Parts that are enough for a record, such as `("id", "caption")`."""


@dataclasses.dataclass(frozen=True)
class Reading:
    """What the user has said about how to read their files.

    Attributes:
        columns: The headings of parts, as in `before=old,after=new,caption=note`.
        encoding: The encoding of files that are not Unicode. It is detected if this is empty.
        version: An older one reads a manifest as it was read when a run was made. 1 is the first
            release's. Before 3, a cell keeps its formula escape and a pair needs a caption.
            Before 4, types keep their punctuation, and a copy must have the same bytes.
        root: The folder that a manifest's relative paths start from, if it is not its own.
    """

    columns: str = ""
    encoding: str = ""
    version: int = 4
    root: Path | None = None

    @functools.cached_property
    def named(self) -> Columns:
        named: Columns = {}
        for item in filter(str.strip, self.columns.split(",")):
            part, _, heading = map(str.strip, item.partition("="))
            if not heading_key(heading):
                raise UserError(f"Cannot read the columns {item!r}. Write them as caption=HEADING.")
            if part not in PARTS:
                raise unknown_choice("part of a record", part, PARTS)
            named.setdefault(part, []).append(heading)
        return named

    @property
    def text_encoding(self) -> str:
        return self.encoding or ("cp1252" if self.version == 1 else "")

    def check_found(self, headings: Collection[str]) -> None:
        """Refuses a named column that no file has, since another would be read in its place."""
        for name in (name for names in self.named.values() for name in names):
            if not _matching(headings, [heading_key(name)]):
                raise unknown_choice("column", name, dict.fromkeys(headings))


DEFAULT_READING = Reading()


def how_to_name(parts: Iterable[str]) -> str:
    example = ",".join(f"{part}=HEADING" for part in parts)
    return f"--columns={example} (to train, --config.data.columns={example})"


def find_columns(
    headings: Sequence[str], reading: Reading, side: str = "reference", taken: Collection[str] = ()
) -> Columns:
    """Finds each part's columns. Those of other captions than the chosen ones are `unread`.

    Args:
        side: Whether `caption` should be the "reference" or the "prediction".
        taken: The columns of the predictions, if this file holds both sides.
    """
    named = {
        part: found
        for part, names in reading.named.items()
        if (found := _matching(headings, map(heading_key, names)))
    }
    free = [name for name in headings if not any(name in found for found in named.values())]
    usual = _FIRST_RELEASE if reading.version == 1 else _HEADINGS
    columns = {part: _first(free, keys) for part, keys in usual.items()} | _sides(free) | named
    is_manifest = "before" in columns and "after" in columns
    if not is_manifest:
        columns["id"] = columns["id"] or columns["file"] or columns["cocoid"]

    chosen = named.get(side) or [name for name in named.get("caption", ()) if name not in taken]
    if not chosen and reading.version == 1:
        chosen = _first(free, ("caption", "captions", "sentences", "description"))
    elif not chosen:
        chosen, columns["unread"] = _captions(free, side, taken, is_manifest)
    return {part: found for part, found in (columns | {"caption": chosen}).items() if found}


def _captions(
    headings: Sequence[str], side: str, taken: Collection[str], is_manifest: bool
) -> tuple[list[str], list[str]]:
    """Returns the columns of the captions, and others that the user may have meant."""
    groups: Columns = {}
    for name in sorted(headings, key=lambda name: (_number(name), len(name))):
        if name not in taken:
            groups.setdefault(_stem(name), []).append(name)
    order: tuple[str, ...]
    if side == "prediction":
        order = (*_PREDICTIONS, *_CAPTIONS, *_VAGUE)
    elif any(_stem(name) in _CAPTIONS for name in taken):
        order = (*_REFERENCES, *_SHORT_REFERENCES)
    elif is_manifest and not taken:  # Its `reference` may be an image or a case number.
        order = (*_CAPTIONS, *_REFERENCES, *_SHORT_REFERENCES, *_VAGUE)
    else:
        order = (*_REFERENCES, *_CAPTIONS, *_SHORT_REFERENCES, *reversed(_VAGUE))
    best, *others = [groups[key] for key in map(_stem, order) if key in groups] or [[]]
    is_clear = best and _stem(best[0]) in map(_stem, _PREDICTIONS)
    return best, [] if is_clear else [group[0] for group in others]


def _stem(heading: str) -> str:
    return re.sub(r"s?[0-9]{0,2}\Z", "", heading_key(heading))


def _number(heading: str) -> int:
    return int(match[0]) if (match := re.search(r"[0-9]{1,2}\Z", heading_key(heading))) else -1


@functools.lru_cache(maxsize=4096)
def caption_key(heading: str) -> tuple[str, int]:
    """Returns a value that is equal for spellings of one column, as `caption` and `Captions`."""
    return _stem(heading), _number(heading)


def _sides(headings: Sequence[str]) -> Columns:
    """Finds the two images under names such as `before_file_name` or `img1`."""
    found: Columns = {}
    for name in sorted(headings, key=len):
        side, words = _IMAGE_WORDS.subn("", heading_key(name))
        if words or len(side) > 1:
            found.setdefault(side, []).append(name)
    for first, second in _SIDES:
        has_third = len(first) == 1 and ("c" in found or {"0", "2"} <= set(found) or "3" in found)
        if first in found and second in found and not has_third:
            return {"before": found[first], "after": found[second]}
    return {side: found[side] for side in ("before", "after") if side in found}


def _matching(headings: Collection[str], keys: Iterable[str]) -> list[str]:
    by_length = sorted(headings, key=len)  # This puts `id` before `_id`.
    return [name for key in keys for name in by_length if heading_key(name) == key]


def _first(headings: Sequence[str], keys: Sequence[str]) -> list[str]:
    return next(filter(None, (_matching(headings, [key]) for key in keys)), [])
