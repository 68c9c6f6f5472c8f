"""Finds the files that hold the same picture, in any format."""

import collections
import contextlib
import functools
import hashlib
import itertools
import math
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from medic_jax.datasets.archives import file_stamp
from medic_jax.datasets.custom.splits import connect
from medic_jax.datasets.decoded import note_decoded
from medic_jax.errors import UserError
from medic_jax.io import files
from medic_jax.io.images import load_image
from medic_jax.io.sources import read_file
from medic_jax.runtime.prefetch import prefetch
from medic_jax.runtime.progress import progress_bar

_THUMBNAIL_SIDE = 16
_JPEG_BLOCK = 8  # Compression hardly changes the mean of such a square.
_TOLERANCE = 3  # In grey levels, at every pixel of the thumbnails.


class Identity(NamedTuple):
    file: str  # Equal for files with the same bytes.
    picture: str  # Equal for copies in any format, and empty if it has a single colour.


class _Summary(NamedTuple):
    file: str
    pixels: str
    format: bytes = b""
    size: tuple[int, int] = (0, 0)
    thumbnail: bytes = b""


def identify(paths: Iterable[Path], *, save: bool) -> dict[Path, Identity]:
    """Decodes every file, unless the cache has the result for these very files.

    Args:
        save: Whether to write the result to the cache.
    """
    if not (listed := tuple(sorted(set(paths)))):
        return {}
    key = files.fingerprint([(str(path.absolute()), file_stamp(path)) for path in listed])
    saved = files.cache_dir() / "copies" / f"{key}.json"
    try:
        rows = files.parse_json(saved.read_text(), str(saved))
    except (OSError, UserError):
        rows = _identify(listed, key)
        if save:
            with contextlib.suppress(OSError):  # It only saves time.
                files.write_json(saved, rows)
    return {path: Identity(*row) for path, row in zip(listed, rows, strict=True)}


@functools.lru_cache(maxsize=1)  # A command reads its manifest several times.
def _identify(paths: Sequence[Path], key: str) -> list[Identity]:
    summaries = []
    with progress_bar("Looking for copies", len(paths), "image") as bar:
        for summary in prefetch(_summarise, paths, ahead=8):
            summaries.append(summary)
            bar.update()
    ties = {x.pixels: [x.pixels] for x in summaries}
    for first, second in _lossy_copies(summaries):
        ties[first].append(second)
    picture = {pixels: group[0] for group in connect(ties) for pixels in group}
    return [Identity(x.file, picture[x.pixels]) for x in summaries]


def _summarise(path: Path) -> _Summary:
    try:
        digest = files.file_digest(path)[:32]
    except OSError:  # Preparing the dataset reports it.
        return _Summary(str(path), str(path))
    try:
        image = load_image(data := read_file(path, ""))
    except UserError:  # It holds features, or is damaged.
        return _Summary(digest, digest)
    note_decoded(data)
    if image.getcolors(1):
        return _Summary(digest, "")
    pixels = f"{image.width}:{hashlib.sha256(image.tobytes()).hexdigest()[:32]}"
    across, down = (min(_THUMBNAIL_SIDE, math.ceil(side / _JPEG_BLOCK)) for side in image.size)
    thumbnail = image.convert("L").resize((across, down), Image.Resampling.BOX).tobytes()
    return _Summary(digest, pixels, data[:2], image.size, thumbnail)


def _lossy_copies(summaries: Iterable[_Summary]) -> Iterable[tuple[str, str]]:
    """Yields the `pixels` of pictures of one size that look alike, and differ in format.

    Within one format, such pictures are more often the frames of a fixed camera.
    """
    from scipy.spatial import KDTree  # It is slow to import.

    by_size: dict[tuple[int, int], dict[bytes, list[_Summary]]] = collections.defaultdict(dict)
    for summary in (x for x in summaries if x.thumbnail):
        by_size[summary.size].setdefault(summary.format, []).append(summary)
    for by_format in by_size.values():
        for these, those in itertools.permutations(by_format.values(), 2):
            ours, theirs = ([np.frombuffer(x.thumbnail, "u1") for x in xs] for xs in (these, those))
            _, found = KDTree(theirs).query(ours, p=np.inf, distance_upper_bound=_TOLERANCE + 1)
            nearest = zip(these, found, strict=True)
            yield from ((x.pixels, those[at].pixels) for x, at in nearest if at < len(those))
