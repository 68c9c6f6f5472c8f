"""Remembers which image files this process has decoded, so that none is checked twice."""

import hashlib
from pathlib import Path

from medic_jax.io.images import decode
from medic_jax.io.sources import read_file

_DIGESTS: set[bytes] = set()


def note_decoded(data: bytes) -> None:
    _DIGESTS.add(hashlib.sha256(data).digest())


def read_checked(path: Path) -> bytes:
    """Returns an image file's bytes unchanged, after checking that they decode."""
    data = read_file(path, str(path))
    if (digest := hashlib.sha256(data).digest()) not in _DIGESTS:
        decode(data, str(path))
        _DIGESTS.add(digest)
    return data
