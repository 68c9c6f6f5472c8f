"""Spot-the-Diff (Jhamtani and Berg-Kirkpatrick, EMNLP 2018), with a caption for each sentence."""

import re
from collections.abc import Sequence
from pathlib import Path

from medic_jax.datasets.annotations import (
    find_split_files,
    read_captions_by,
    read_index,
    read_split_files,
    read_split_lists,
    without_empty,
)
from medic_jax.datasets.downloaded import SourcePair
from medic_jax.datasets.layout import Download, Folder, MissingError
from medic_jax.datasets.published import PublishedBuilder
from medic_jax.text.taxonomy import SPOT_THE_DIFF

_IMAGE = re.compile(r"([0-9]{1,9})(_2)?(?:\.[a-z]{3,4})?", re.IGNORECASE)


class SpotTheDiff(PublishedBuilder):
    """11,329 pairs of surveillance frames, whose differences crowd workers described."""

    taxonomy = SPOT_THE_DIFF
    labeller = "spot_the_diff"
    title = "Spot-the-Diff"
    homepage = "https://github.com/harsh19/spot-the-diff"
    citation = """\
@inproceedings{jhamtani2018learning,
  author = {Jhamtani, Harsh and Berg-Kirkpatrick, Taylor},
  title = {Learning to Describe Differences Between Pairs of Similar Images},
  booktitle = {EMNLP}, year = {2018}}"""
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""\
Clone {homepage}, whose data/annotations/ has train.json,
val.json and test.json. Download the archive of resized_images into that folder:

    https://drive.google.com/file/d/1OVb4_3Uec_xbyUk90aWC6LFpKsIOtR7v/view

You need not unpack it, and cluster_images is not used."""

    id_format = "{}.png"
    caption_files: Sequence[str] = ("change_captions.json",)  # In published code, preferred first.

    def make_captions(self, sentences: Sequence[str]) -> tuple[str, ...]:
        """Drops empty sentences, but keeps a pair with only those, as public references do."""
        return without_empty(sentences) or tuple(sentences[:1])

    def read_download(self, download: Download) -> list[SourcePair]:
        first, second = _find_sides(download)
        splits, sentences = self._read_annotations(download, second.path)
        before = first.files_by(_before_index)
        after = second.files_by(_after_index if first == second else _any_index)
        return [
            SourcePair(
                self.id_format.format(i),
                split,
                before.get(i),
                after.get(i),
                self.make_captions(sentences[i]) if sentences.get(i) else (),
            )
            for i, split in sorted(splits.items())
        ]

    def _read_annotations(
        self, download: Download, near: Path
    ) -> tuple[dict[int, str], dict[int, tuple[str, ...]]]:
        if official := find_split_files(download, near):
            return read_split_files(official, read_index)
        caption_file = download.file(*self.caption_files, near=near)
        split_file = download.file("splits.json", near=near)
        if not (caption_file and split_file):
            raise MissingError(f"has no train.json, nor splits.json with {self.caption_files[0]}")
        return read_split_lists(split_file, read_index), read_captions_by(caption_file, read_index)


def _find_sides(download: Download) -> tuple[Folder, Folder]:
    """Finds the image folders. The authors keep both sides in one, which may have any name."""
    if (both := download.folder("resized_images")) is None:
        try:
            return download.sides()
        except MissingError:
            both = download.fullest_folder(lambda name: _after_index(name) is not None)
    return both, both


def _any_index(name: str) -> int | None:
    return int(match[1]) if (match := _IMAGE.fullmatch(name)) else None


def _before_index(name: str) -> int | None:
    return None if "_" in name else _any_index(name)


def _after_index(name: str) -> int | None:
    return _any_index(name) if "_" in name else None
