"""CLEVR-DC (Kim et al., ICCV 2021), as its authors ship it or as DIRL and MEDIC rename it."""

import collections
from collections.abc import Sequence
from pathlib import Path

from medic_jax.datasets.annotations import (
    read_captions_by,
    read_index,
    read_split_lists,
    without_empty,
)
from medic_jax.datasets.downloaded import SourcePair
from medic_jax.datasets.layout import Download
from medic_jax.datasets.published import PublishedBuilder
from medic_jax.datasets.records import Record
from medic_jax.io.table_formats import format_table
from medic_jax.text.taxonomy import CLEVR

BLOCK = 8_000


class ClevrDc(PublishedBuilder):
    """48,000 pairs of CLEVR scenes, with a drastic change of viewpoint."""

    taxonomy = CLEVR
    labeller = "clevr"
    max_unmatched_share = 0.02
    title = "CLEVR-DC"
    homepage = "https://github.com/hsgkim/clevr-dc"
    citation = """\
@inproceedings{kim2021viewpoint,
  author = {Kim, Hoeseong and Kim, Jongseok and Lee, Hyungseok and Park, Hyunsung and Kim, Gunhee},
  title = {Viewpoint-Agnostic Change Captioning with Cycle Consistency},
  booktitle = {ICCV}, year = {2021}}"""
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""\
Clone {homepage}, which has captions.json and split.json.
Download the two image archives into that folder. You need not unpack them.

    bef.tar.gz  https://drive.google.com/file/d/1FeK--ilqYItdx6Fw6pLSWWNujylOovIT/view
    aft.tar.gz  https://drive.google.com/file/d/1csIsr8IcwrOYAe-JAWQrcb3iu5RtaTK7/view

They should hold bef/7.png and aft/7.png. DIRL's names, images/ and sc_images/, work too."""

    def read_download(self, download: Download) -> list[SourcePair]:
        sides = download.sides(("bef", "aft"), ("before", "after"))
        near = sides[1].path
        caption_file = download.require_file("captions.json", "change_captions.json", near=near)
        split_file = download.require_file("split.json", "splits.json", near=near)
        captions = read_captions_by(caption_file, read_index)
        before, after = (side.files_by(read_index) for side in sides)
        return [
            SourcePair(
                f"{i:06d}.png",
                split,
                before.get(i),
                after.get(i),
                without_empty(captions.get(i, ())),
            )
            for i, split in sorted(read_split_lists(split_file, read_index).items())
        ]

    def cross_check(self, records: Sequence[Record]) -> str:
        """Tabulates types by index. The authors made 8,000 pairs of each type, in blocks."""
        counts = collections.Counter((int(Path(r.id).stem) // BLOCK, r.type) for r in records)
        rows = [
            [f"{block * BLOCK} to {(block + 1) * BLOCK - 1}"]
            + [counts[block, name] for name in (*CLEVR.names, None)]
            for block in sorted({block for block, _ in counts})
        ]
        table = format_table(["indices", *CLEVR.names, "unknown"], rows)
        return f"Types by block of index // {BLOCK}. Each block should hold one type.\n{table}"
