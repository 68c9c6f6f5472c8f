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
    how_to_get_it = """\
Get CLEVR-DC from its authors, at https://github.com/hsgkim/clevr-dc. The README of
https://github.com/VisualAIKHU/MEDIC links its two image archives. It should hold either

    bef/7.png          aft/7.png             captions.json         split.json
    images/000007.png  sc_images/000007.png  change_captions.json  split.json or splits.json"""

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
