"""Cuts METEOR's table of five million paraphrases down to those that some captions could use.

Java takes several seconds and half a gigabyte to load the whole table.
"""

import gzip
import itertools
import re
from collections.abc import Iterator
from pathlib import Path

_CHUNK_BYTES = 2**20
_ONLY_WORDS = bytes(x if bytes([x]).isalnum() else ord(" ") for x in range(256))


def write_paraphrases(table: Path, captions: str, output: Path) -> None:
    """Copies, in order, the entries whose two phrases have no word that `captions` lack.

    A word is a run of ASCII letters and digits. METEOR's normaliser never splits one, and joins two
    only by dropping single full stops, as in "u.s.".
    """
    joined = re.sub(r"\.{2,}", " ", captions).replace(".", "")
    words = set(f"{captions} {joined}".encode(errors="replace").translate(_ONLY_WORDS).split())

    def is_known(phrase: bytes) -> bool:
        return words.issuperset(phrase.translate(_ONLY_WORDS).split())

    with gzip.open(output, "wb", compresslevel=1) as file:
        for lines in _entries(table):
            known = set(filter(is_known, set(phrases := lines[1::3])))
            starts = itertools.compress(range(0, len(lines), 3), map(known.__contains__, phrases))
            kept = (lines[at : at + 3] for at in starts if is_known(lines[at + 2]))
            file.write(b"".join(line + b"\n" for entry in kept for line in entry))


def _entries(table: Path) -> Iterator[list[bytes]]:
    """Yields the lines of many whole entries: a probability, a phrase and its paraphrase."""
    with gzip.open(table) as file:
        while lines := (file.read(_CHUNK_BYTES) + file.readline()).splitlines():
            lines += [file.readline().rstrip() for _ in range(-len(lines) % 3)]
            yield lines
