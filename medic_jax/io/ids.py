"""Matching the id of a pair across files that spell it differently."""

import re
import unicodedata

_IMAGE_EXTENSION = re.compile(
    r"(?<=.)\.(?i:png|jpe?g|jfif|jp2|avif|gif|bmp|tiff?|webp|hei[cf]"
    r"|p[bgnp]m)(?=(?:_n)?\Z)"
)
# A spreadsheet or data frame may have turned 7 into 7.0.
_NUMBER = re.compile(r"(?:CLEVR_default_)?([0-9]+)(?:\.0+)?(_n)?")


def is_image_name(name: str) -> bool:
    return bool(_IMAGE_EXTENSION.search(name))


def path_key(name: str) -> tuple[str, ...]:
    """Splits a path. Runs of spaces count as one, as earlier releases wrote them in CSV."""
    name = " ".join(unicodedata.normalize("NFC", name).split())
    *folders, last = name.replace("\\", "/").split("/")[-32:]
    return (*(folder for folder in folders if folder not in ("", ".", "..")), id_key(last))


def id_key(value: str | int) -> str:
    """Normalises an id: 7, "7", "7.png" and "000007.png" all give "7".

    So does "CLEVR_default_000007.png", the key in CLEVR-Change's caption file. That dataset's
    mark for a scene's unchanged pair is kept: "000007.png_n" gives "7_n".
    """
    key = _IMAGE_EXTENSION.sub("", unicodedata.normalize("NFC", str(value).strip()))
    if number := _NUMBER.fullmatch(key):
        return (number[1].lstrip("0") or "0") + (number[2] or "")
    return key
