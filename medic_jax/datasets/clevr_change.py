"""CLEVR-Change (Park et al., ICCV 2019): a changed and an unchanged pair for each scene."""

import dataclasses
from collections.abc import Sequence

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
from medic_jax.io.ids import id_key
from medic_jax.labeling.type_map import read_type_map
from medic_jax.text.taxonomy import CLEVR, NO_CHANGE

_UNCHANGED = "_n"  # Follows the changed pair's id in the id of the same scene's unchanged pair.


class ClevrChange(PublishedBuilder):
    """39,803 CLEVR scenes, each seen again with one object changed and with none."""

    taxonomy = CLEVR
    labeller = "clevr"
    max_unmatched_share = 0.02
    title = "CLEVR-Change"
    homepage = "https://github.com/Seth-Park/RobustChangeCaptioning"
    citation = """\
@inproceedings{park2019robust,
  author = {Park, Dong Huk and Darrell, Trevor and Rohrbach, Anna},
  title = {Robust Change Captioning}, booktitle = {ICCV}, year = {2019}}"""
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""\
Download clevr_change.tar.gz in a browser, by the first link under "Data" at
{homepage}:

    https://drive.google.com/file/d/1HJ3gWjaUJykEckyb2M0MB4HnrJSihjVe/view

It should hold

    images/CLEVR_default_000007.png          splits.json
    sc_images/CLEVR_semantic_000007.png      change_captions.json
    nsc_images/CLEVR_nonsemantic_000007.png  no_change_captions.json"""

    def read_download(self, download: Download) -> list[SourcePair]:
        sides = download.sides()
        near, features = sides[1].path, sides[1].features
        split_file, *caption_files = (
            download.require_file(name, near=near)
            for name in ("splits.json", "change_captions.json", "no_change_captions.json")
        )
        type_file = download.file("type_mapping.json", near=near)
        types = read_type_map(type_file, CLEVR) if type_file else {}
        changes, no_changes = (read_captions_by(path, read_index) for path in caption_files)
        before, changed = (side.files_by(read_index) for side in sides)
        third_name = "nsc_features" if features else "nsc_images"
        third = download.folder(third_name, features=features, near=near)
        unchanged = third.files_by(read_index) if third else {}

        pairs = []
        for i, split in sorted(read_split_lists(split_file, read_index).items()):
            for id, after, captions, stated in (
                (f"{i:06d}.png", changed, changes, types.get(id_key(i), ())),
                (f"{i:06d}.png{_UNCHANGED}", unchanged, no_changes, (NO_CHANGE,)),
            ):
                texts = without_empty(captions.get(i, ()))
                pairs.append(SourcePair(id, split, before.get(i), after.get(i), texts, stated))
        return pairs

    def swap_distractors(self, records: Sequence[Record]) -> tuple[Record, ...]:
        """Gives (distractor, changed) and (distractor, default), as the release's loader does."""
        by_id, swapped = {record.id: record for record in records}, []
        for record in records:
            if unchanged := by_id.get(record.id.removesuffix(_UNCHANGED) + _UNCHANGED):
                after = unchanged.before if record is unchanged else record.after
                swapped.append(dataclasses.replace(record, before=unchanged.after, after=after))
        return tuple(swapped)
