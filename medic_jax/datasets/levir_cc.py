"""LEVIR-CC (Liu et al., TGRS 2022): satellite images of one place, years apart."""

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
    how_to_get_it = """\
Get LEVIR-CC from its authors, at https://github.com/Chen-Yang-Liu/RSICC. It should hold

    LevirCCcaptions.json  images/train/A/train_000007.png  images/train/B/train_000007.png

and the same folders for val and test."""

    def read_download(self, download: Download) -> list[SourcePair]:
        path = download.require_file("LevirCCcaptions.json", near=None)
        before, after = _find_images(download, path)
        reading = Reading(_COLUMNS, self.settings.encoding)
        splits: dict[str, str] = {}
        pairs: dict[str, SourcePair] = {}
        for record in read_records(path, [("id", "split", "caption")], reading).records:
            name, flag = record.text("id"), record.text("type")
            if not name:
                raise UserError(f"{record.place} has no 'filename'. Add it to the record.")
            if flag not in _TYPES_OF_FLAG:
                raise UserError(f"{path} gives {name} the changeflag {flag}. Make it 0 or 1.")
            assign_split(splits, name, split_name(record.text("split"), path), path)
            earlier = pairs[name].captions if name in pairs else ()
            texts = earlier + without_empty(record.captions())
            pairs[name] = SourcePair(
                name, splits[name], before.get(name), after.get(name), texts, _TYPES_OF_FLAG[flag]
            )
        return [pairs[name] for name in sorted(pairs)]


def _find_images(download: Download, near: Path) -> list[dict[str, Path]]:
    """Finds the before and after files of all splits, by name."""
    sides: list[dict[str, Path]] = [{}, {}]
    for spellings in SPLIT_SPELLINGS.values():
        for files, letter in zip(sides, "AB", strict=True):
            for spelling in spellings:
                if folder := download.folder(f"{spelling}/{letter}", near=near):
                    files.update(folder.files_by(str))
    return sides if all(sides) else [side.files_by(str) for side in download.sides(("A", "B"))]
