"""LEVIR-CC (Liu et al., TGRS 2022): satellite images of one place, years apart."""

import itertools
from collections.abc import Sequence
from pathlib import Path

from medic_jax.datasets.annotations import SPLIT_SPELLINGS, assign_split, split_name, without_empty
from medic_jax.datasets.downloaded import SourcePair
from medic_jax.datasets.layout import Download
from medic_jax.datasets.published import PublishedBuilder
from medic_jax.errors import UserError
from medic_jax.io.columns import Reading
from medic_jax.io.records import read_records
from medic_jax.text.taxonomy import LEVIR_CC, NO_CHANGE

# Without a flag, the rules infer the type from the captions.
_TYPES_OF_FLAG = {"0": (NO_CHANGE,), "1": ("change",), "": ()}
_COLUMNS = "id=filename,type=changeflag"


class LevirCc(PublishedBuilder):
    """10,077 pairs of satellite images, with five captions each."""

    taxonomy = LEVIR_CC
    labeller = "levir_cc"
    title = "LEVIR-CC"
    homepage = "https://github.com/Chen-Yang-Liu/LEVIR-CC-Dataset"
    citation = """\
@article{liu2022remote,
  author = {Liu, Chenyang and Zhao, Rui and Chen, Hao and Zou, Zhengxia and Shi, Zhenwei},
  title = {Remote Sensing Image Change Captioning With Dual-Branch Transformers: A New Method and
           a Large Scale Dataset},
  journal = {IEEE Transactions on Geoscience and Remote Sensing}, year = {2022}}"""
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""\
Download the dataset from https://huggingface.co/datasets/lcybuaa/LEVIR-CC, or by another link at
{homepage}. It should hold

    LevirCCcaptions.json  images/train/A/train_000007.png  images/train/B/train_000007.png

and the same folders for val and test."""

    caption_files: Sequence[str] = ("LevirCCcaptions.json",)
    side_folders = ("A", "B")  # In each split's folder.

    def read_download(self, download: Download) -> list[SourcePair]:
        paths = [download.require_file(name, near=None) for name in self.caption_files]
        before, after = self.find_images(download, paths[0])
        reading = Reading(_COLUMNS, self.settings.encoding)
        splits: dict[str, str] = {}
        pairs: dict[str, SourcePair] = {}
        for path in paths:
            for record in read_records(path, [("id", "split", "caption")], reading).records:
                name, flag = record.text("id"), record.text("type")
                if not name:
                    raise UserError(f"{record.place} has no 'filename'. Add it to the record.")
                if flag not in _TYPES_OF_FLAG:
                    raise UserError(f"{path} gives {name} the changeflag {flag}. Make it 0 or 1.")
                assign_split(splits, name, split_name(record.text("split"), path), path)
                earlier = pairs[name].captions if name in pairs else ()
                texts, types = earlier + without_empty(record.captions()), _TYPES_OF_FLAG[flag]
                pairs[name] = SourcePair(
                    name, splits[name], before.get(name), after.get(name), texts, types
                )
        return [pairs[name] for name in sorted(pairs)]

    def find_images(self, download: Download, near: Path) -> list[dict[str, Path]]:
        """Finds the before and after files of all splits, by name."""
        sides: list[dict[str, Path]] = [{}, {}]
        for spelling in itertools.chain(*SPLIT_SPELLINGS.values()):
            for files, side in zip(sides, self.side_folders, strict=True):
                if folder := download.folder(f"{spelling}/{side}", near=near):
                    files.update(folder.files_by(str))
        return sides if all(sides) else [x.files_by(str) for x in download.sides(self.side_folders)]
