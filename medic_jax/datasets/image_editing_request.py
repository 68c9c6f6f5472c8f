"""Image Editing Request (Tan et al., ACL 2019): photographs, their edits and what was asked."""

import re
from collections.abc import Mapping
from pathlib import Path

from medic_jax.datasets.annotations import (
    find_split_files,
    read_captions_by,
    read_fields,
    read_split_files,
    read_split_lists,
    without_empty,
)
from medic_jax.datasets.downloaded import SourcePair
from medic_jax.datasets.layout import Download, MissingError
from medic_jax.datasets.published import PublishedBuilder
from medic_jax.text.taxonomy import IMAGE_EDITING_REQUEST

# Only a known extension is cut: names hold other dots, as in Reddit.com_4wfxf2_4wfxf2.jpg.
_EXTENSION = re.compile(r"\.(png|jpe?g|gif)\Z", re.IGNORECASE)


class ImageEditingRequest(PublishedBuilder):
    """3,939 edits by Reddit and Zhopped users. Pairs of images repeat, so the id is the `uid`."""

    taxonomy = IMAGE_EDITING_REQUEST
    labeller = "image_editing_request"
    title = "Image Editing Request"
    homepage = "https://github.com/airsplay/VisualRelationships"
    citation = """\
@inproceedings{tan2019expressing,
  author = {Tan, Hao and Dernoncourt, Franck and Lin, Zhe and Bui, Trung and Bansal, Mohit},
  title = {Expressing Visual Relationships via Language}, booktitle = {ACL}, year = {2019}}"""
    MANUAL_DOWNLOAD_INSTRUCTIONS = f"""\
Clone {homepage}, whose dataset/adobe/ has train.json,
valid.json and test.json. Download the images into that folder:

    https://drive.google.com/drive/folders/1p_hkPwRUiLl1RHV3DkzQk3ti-GzHzT7O

If Google Drive splits them into several archives, unpack those into one folder."""

    def read_download(self, download: Download) -> list[SourcePair]:
        names: dict[str, list[str]] = {}
        # The authors' repository keeps this dataset in dataset/adobe/.
        if official := find_split_files(download, download.file("adobe/train.json", near=None)):
            splits, captions = read_split_files(official, _stem)
            for path in official.values():
                records = read_fields(path, ("uid", "img0", "img1"))
                names.update({_stem(uid): images for uid, *images in records})
        else:
            split_file = download.file("updated_splits.json", "splits.json", near=None)
            caption_file = download.file("change_captions.json", near=split_file)
            if not (split_file and caption_file):
                raise MissingError("has no train.json, nor splits.json with change_captions.json")
            splits = read_split_lists(split_file, _stem)
            captions = read_captions_by(caption_file, _stem)
        before, after = _find_images(download, names)
        return [
            SourcePair(
                uid, split, before.get(uid), after.get(uid), without_empty(captions.get(uid, ()))
            )
            for uid, split in sorted(splits.items())
        ]


def _find_images(download: Download, names: Mapping[str, list[str]]) -> list[dict[str, Path]]:
    """Finds the before and after files by `uid`, whether or not they are named after it."""
    try:
        sides = [side.files_by(str) for side in download.sides()]
    except MissingError:
        wanted = {name for pair in names.values() for name in pair}
        sides = [download.fullest_folder(wanted.__contains__).files_by(str)] * 2
    return [
        {_stem(name): path for name, path in sorted(files.items())}
        | {uid: files[pair[side]] for uid, pair in names.items() if pair[side] in files}
        for side, files in enumerate(sides)
    ]


def _stem(name: str) -> str:
    return _EXTENSION.sub("", name)
