"""Lay out the scenes and cut-outs of data_prep/photos.md: lay_out.py DOWNLOADS NEW_FOLDER."""

import argparse
import csv
import json
import re
import tomllib
import unicodedata
import warnings
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image, ImageDraw, ImageFilter

# The folder, the file's stem, the picture, its source, its author and its licence.
Item = tuple[str, str, Image.Image, str, str, str]
CHOICES = tomllib.loads(Path(__file__).with_name("choices.toml").read_text(encoding="utf-8"))
RENAMED = {old: new for new, olds in CHOICES["names"].items() for old in olds}
LICENCES = {4: "CC BY 2.0", 7: "No known copyright restrictions", 8: "US Government work"}


def listed(key: str) -> list[str]:
    return [word.strip() for word in CHOICES[key].split(",")]


def find(root: Path, pattern: str, most: int | None = None) -> list[Path]:
    """The matching files in order, evenly thinned to `most`."""
    paths = sorted(root.glob(pattern))
    if not paths:
        raise SystemExit(f"Nothing matches {root / pattern}. See data_prep/photos.md.")
    count = min(most or len(paths), len(paths))
    return [paths[i * len(paths) // count] for i in range(count)]


def cut(picture: Image.Image, outline: ArrayLike, zoom: int = 1) -> Image.Image:
    """A cut-out whose soft edge lies inside the polygon, so that little background comes along."""
    result = picture.convert("RGB").resize((picture.width * zoom, picture.height * zoom))
    alpha = Image.new("L", result.size)
    ImageDraw.Draw(alpha).polygon((np.ravel(outline) * zoom).tolist(), fill=255)
    result.putalpha(
        alpha.filter(ImageFilter.GaussianBlur(0.8)).point(lambda v: max(0, 2 * v - 255))
    )
    return result


def largest_outline(mask: np.ndarray) -> np.ndarray:
    outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    return max(outlines, key=cv2.contourArea)


def flickr(root: Path) -> Iterator[Item]:
    table = find(root, "Targeted-Transfer/dataset/images.csv")[0]
    for row in csv.DictReader(table.read_text(encoding="utf-8").splitlines()):
        picture = Image.open(table.parent / f"images/{row['ImageId']}.png")
        credit = row["OriginalLandingURL"], row["Author"], "CC BY 2.0"
        yield "scenes/flickr", f"flickr_{row['ImageId']}", picture, *credit


def dreambooth(root: Path) -> Iterator[Item]:
    notes = find(root, "dreambooth/dataset/references*")[0].read_text(encoding="utf-8")
    for subject, author in re.findall(r"(\w+): Photos taken by (.+)", notes):
        credit = "google/dreambooth", author.strip(), "CC BY 4.0"
        for path in find(root, f"dreambooth/dataset/{subject}/*.jpg"):
            stem, picture = f"{subject}_{path.stem}", Image.open(path)
            picture.thumbnail((640, 640), Image.Resampling.LANCZOS)
            yield "scenes/dreambooth", f"dreambooth_{stem}", picture, *credit
            if stem in listed("dreambooth_whole"):
                small, mask = np.array(picture.resize((224, 224))), np.zeros((224, 224), np.uint8)
                cv2.setRNGSeed(0)
                cv2.grabCut(small, mask, (18, 12, 188, 200), None, None, 3, cv2.GC_INIT_WITH_RECT)
                outline = (largest_outline(mask & 1) + 0.5) * picture.size / 224
                yield f"objects/{subject}", f"dreambooth_{stem}", cut(picture, outline), *credit


def coco(root: Path) -> Iterator[Item]:
    seen, whole = (set(map(int, listed(key))) for key in ("coco_held_out", "coco_whole"))
    lists = [path for pattern in listed("coco_lists") for path in find(root, pattern)]
    folders = sorted({path.relative_to(root).parts[0] for path in lists})
    files = {
        path.name: path for name in folders for path in sorted(root.glob(f"{name}/**/*2017/*.jpg"))
    }
    for data in (json.loads(path.read_bytes()) for path in lists):
        nouns = {category["id"]: category["name"] for category in data.get("categories", [])}
        things = [thing for thing in data["annotations"] if nouns and thing["id"] in whole]
        for image in data["images"]:
            if (
                image["license"] in LICENCES
                and image["id"] not in seen
                and image["file_name"] in files
            ):
                seen.add(image["id"])
                picture = Image.open(files[image["file_name"]])
                credit = image["flickr_url"], "Not recorded by COCO", LICENCES[image["license"]]
                yield "scenes/coco", f"coco_{image['id']}", picture, *credit
                for thing in (thing for thing in things if thing["image_id"] == image["id"]):
                    folder, outline = (
                        f"objects/{nouns[thing['category_id']]}",
                        thing["segmentation"],
                    )
                    yield folder, f"coco_{thing['id']}", cut(picture, outline[0]), *credit


def groceries(root: Path) -> Iterator[Item]:
    credit = "marcusklasson/GroceryStoreDataset", "Marcus Klasson et al.", "MIT"
    root /= "GroceryStoreDataset/dataset"
    for path in find(root, "train/**/*.jpg", 150):
        yield "scenes/grocery", f"grocery_{path.stem}", Image.open(path), *credit
    for path in find(root, "iconic*/**/*.jpg"):
        _, group, kind, *_ = path.relative_to(root).parts
        picture = Image.open(path).convert("RGB")
        ink = (np.asarray(picture).min(axis=2) < (248 if group == "Packages" else 225)).astype("u1")
        ink = cv2.morphologyEx(ink, cv2.MORPH_OPEN, np.ones((2, 2), np.uint8))
        outline, noun = largest_outline(ink), kind.lower().replace("-", " ")
        if group == "Packages":  # White print would otherwise bite into the carton.
            outline, noun = cv2.convexHull(cv2.findNonZero(ink)), "carton"
        yield f"objects/{noun}", f"grocery_{path.stem}", cut(picture, outline), *credit


def aerial(root: Path) -> Iterator[Item]:
    credit = "jonathanventura/urban-tree-detection-data", "USDA; J. Ventura et al.", "CC BY 4.0"
    for path in find(root, "urban-tree-detection-data/images/*_2020_*.tif", 270):
        picture = Image.open(path).convert("RGB")  # The fourth band is infrared, not transparency.
        yield "scenes/aerial", f"naip_{path.stem}", picture, *credit


def textures(root: Path) -> Iterator[Item]:
    """The square swatches in the first two rows of each sheet, repeated three by three."""
    credit = "fabien-michel/sweethome3d-textures-ambientcg", "Lennart Demes (ambientCG)", "CC0 1.0"
    for name in listed("textures"):
        sheet = Image.open(find(root, f"sweethome3d-textures-ambientcg/previews/{name}.webp")[0])
        for index in range(14):
            x, y = 16 + index % 7 * 144, 16 + index // 7 * 176
            swatch = np.asarray(sheet.crop((x, y, x + 128, y + 128)))
            if y + 128 < sheet.height and max(swatch[-2].mean(), swatch[:, -2].mean()) < 235:
                picture = Image.fromarray(np.tile(swatch[1:-1, 1:-1], (3, 3, 1)))
                yield "scenes/textures", f"ambientcg_{name.lower()}_{index}", picture, *credit


def emoji(root: Path) -> Iterator[Item]:
    credit = "@lobehub/fluent-emoji-3d", "Microsoft; LobeHub", "MIT"
    spans = [[int(end, 16) for end in span.split("-")] for span in listed("emoji")]
    for path in find(root, "fluent-emoji-3d/assets/*.webp"):
        code, *rest = (int(part, 16) for part in path.stem.removesuffix("-fe0f").split("-"))
        if not rest and any(span[0] <= code <= span[-1] for span in spans):
            noun = unicodedata.name(chr(code)).lower()
            yield f"objects/{noun}", f"emoji_{code:x}", Image.open(path), *credit


def drawings(root: Path) -> Iterator[Item]:
    """Renders and clip art, named after the first known noun that starts the file's name."""
    nouns = sorted(listed("nouns"), key=len, reverse=True)
    for source, pattern, most, suffix in CHOICES["drawings"]:
        for path in find(root, pattern, most):
            words = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z]+", " ", path.stem).lower() + " "
            words = re.sub(r"^(kitchen|lounge|computer|utensil|unit) ", "", words)
            noun = next((noun for noun in nouns if words.startswith(f"{noun} ")), None)
            if noun and not set(words.split()) & set(listed("unwanted_words")):
                folder = f"objects/{RENAMED.get(noun, noun)}{suffix}"
                yield folder, f"{source}_{path.stem}", Image.open(path), *CHOICES["credits"][source]


def items(root: Path) -> Iterator[Item]:
    """Everything in the sources, and the objects that are outlined in their scenes."""
    for read in (flickr, dreambooth, coco, groceries, aerial, textures, emoji, drawings):
        for folder, stem, picture, *credit in read(root):
            for index, entry in enumerate(CHOICES["outlines"].get(stem, [])):
                noun, points = entry.split(": ")
                zoom = 2 if read is aerial else 1  # Many roofs are under 40 pixels long.
                thing = cut(picture, list(map(int, points.split())), zoom)
                yield f"objects/{noun}", f"{stem}_{index}", thing, *credit
            yield folder, stem, picture, *credit


def fit(picture: Image.Image, is_object: bool) -> Image.Image | None:
    """The picture as it is saved, or None for an object that is too small or has no outline."""
    if not is_object:
        picture.thumbnail((640, 640), Image.Resampling.LANCZOS)
        return picture.convert("RGB")
    if picture.width * picture.height > 4_000_000:
        return None
    picture = picture.convert("RGBA")
    picture = picture.crop(picture.getbbox())
    picture.thumbnail((256, 256), Image.Resampling.LANCZOS)
    picture = picture.crop(picture.getbbox())
    solid = (np.asarray(picture)[..., 3] > 127).mean()
    return picture if max(picture.size) >= 38 and 0.12 < solid < 0.999 else None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("downloads", type=Path)
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.folder.exists() and any(args.folder.iterdir()):
        parser.error(f"{args.folder} is not empty.")
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # fit() skips huge drawings.
    rows, rejected = {}, set(listed("rejected"))
    for folder, stem, original, *credit in items(args.downloads):
        kind, noun = folder.split("/")
        suffix = "png" if kind == "objects" else "jpg"
        name = f"{kind}/{RENAMED.get(noun, noun)}/{stem}.{suffix}"
        if stem not in rejected and (picture := fit(original, kind == "objects")):
            (args.folder / name).parent.mkdir(parents=True, exist_ok=True)
            picture.info.clear()
            picture.save(args.folder / name, quality=92, compress_level=3)
            rows[name] = [name, *credit]
    with (args.folder / "credits.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(
            [["file", "source", "author", "licence"], *sorted(rows.values())]
        )


if __name__ == "__main__":
    main()
