"""Folders in the datasets' layouts. Their captions are stand-ins, which describe no picture."""

import io
import json
import shutil
import zlib
from pathlib import Path

import numpy as np

from medic_jax.config.settings import DataSettings
from medic_jax.datasets.loading import get_builder, load_dataset
from medic_jax.io.images import encode_png

STAND_IN_CAPTIONS = {
    "color": ["the cube turned red", "the other ball the same color as the cube change to blue"],
    "texture": ["the green thing changed to metallic"],
    "add": ["the ball left of the cube in the after image has been newly placed"],
    "drop": ["the other thing the same shape as the red object is missing"],
    "move": ["the large sphere changed its location", "the sphere moved"],
    "no_change": ["the scene remains the same", "nothing has changed"],
}
LAYOUTS = {
    "official": ("bef", "aft", "{}.png", "captions.json", "{}", "split.json"),
    "renamed": (
        "images",
        "sc_images",
        "{:06d}.png",
        "change_captions.json",
        "{:06d}.png",
        "splits.json",
    ),
}


def noise(seed):
    return encode_png(np.random.default_rng(seed).integers(256, size=(16, 24, 3), dtype=np.uint8))


def write_clevr_dc(folder, pairs, splits, layout="official"):
    """`pairs` maps an index to its before file's contents, its after file's and its captions."""
    before, after, image_name, caption_file, caption_key, split_file = LAYOUTS[layout]
    for side, name in enumerate((before, after)):
        (folder / name).mkdir(parents=True)
        for index, pair in pairs.items():
            (folder / name / image_name.format(index)).write_bytes(pair[side])
    captions = {caption_key.format(index): pair[2] for index, pair in pairs.items()}
    (folder / caption_file).write_text(json.dumps(captions))
    (folder / split_file).write_text(json.dumps(splits))
    return folder


def small_clevr_dc(folder, layout="official"):
    """Six blocks of 8,000 indices, one type each, with 4 + 1 + 1 pairs of noise in every block."""
    offsets = {"train": (0, 2, 10, 6799), "val": (6800,), "test": (7999,)}
    splits = {
        name: [8000 * block + offset for block in range(6) for offset in chosen]
        for name, chosen in offsets.items()
    }
    captions = list(STAND_IN_CAPTIONS.values())
    pairs = {
        index: (noise(2 * index), noise(2 * index + 1), captions[index // 8000])
        for indices in splits.values()
        for index in indices
    }
    return write_clevr_dc(folder, pairs, splits, layout)


def write_files(folder, contents):
    """`contents` maps a relative path to bytes, or to a value to save as JSON."""
    for name, value in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(
            value if isinstance(value, bytes) else json.dumps(value).encode()
        )
    return folder


def pack(folder, archive):
    """Moves `folder` into `archive`, whose name chooses the format."""
    archive.parent.mkdir(parents=True, exist_ok=True)
    kinds = {".zip": "zip", ".tar": "tar", ".gz": "gztar", ".bz2": "bztar", ".xz": "xztar"}
    made = shutil.make_archive(archive, kinds[archive.suffix], folder.parent, folder.name)
    shutil.rmtree(folder)
    return Path(made).rename(archive)


# In the downloads below, pair i is noise(2 * i) before and noise(2 * i + 1) after.
SPLITS = {"train": [10, 2, 400, 31], "val": [7], "test": [256, 9]}
_SPLIT_OF = {i: split for split, indices in SPLITS.items() for i in indices}


def _images(before, after):
    return {
        name.format(i=i, split=split): noise(2 * i + side)
        for i, split in _SPLIT_OF.items()
        for side, name in enumerate((before, after))
    }


def clevr_change_files():
    def captions(name):
        return {f"CLEVR_default_{i:06d}.png": STAND_IN_CAPTIONS[name] for i in _SPLIT_OF}

    return {
        **_images("images/CLEVR_default_{i:06d}.png", "sc_images/CLEVR_semantic_{i:06d}.png"),
        **{f"nsc_images/CLEVR_nonsemantic_{i:06d}.png": noise(9000 + i) for i in _SPLIT_OF},
        "change_captions.json": captions("move"),
        "no_change_captions.json": captions("no_change"),
        "splits.json": SPLITS,
    }


def spot_the_diff_files(layout="official"):
    sentences = ["the red car is gone", "a person has appeared"]
    if layout == "renamed":
        return {
            **_images("images/{i}.png", "sc_images/{i}_2.png"),
            "change_captions.json": {f"{i}.png": sentences for i in _SPLIT_OF},
            "splits.json": SPLITS,
        }
    if layout == "card":
        return {
            **_images("images/{i:06d}.png", "sc_images/{i:06d}.png"),
            "change_multi_captions.json": {
                f"{i:06d}.png": [". ".join(sentences)] for i in _SPLIT_OF
            },
            "splits.json": SPLITS,
        }
    return {
        **_images("resized_images/{i}.png", "resized_images/{i}_2.png"),
        **{f"resized_images/{i}_diff.jpg": noise(0) for i in _SPLIT_OF},
        **{
            f"data/annotations/{split}.json": [
                {"img_id": str(i), "sentences": [text]} for text in sentences for i in indices
            ]
            for split, indices in SPLITS.items()
        },
    }


def image_editing_request_files(layout="official"):
    before, after = "Reddit.com_{i}.JPG", "Reddit.com_{i}_edit.png"
    annotations = {
        f"{split.replace('val', 'valid')}.json": [
            {
                "img0": before.format(i=i),
                "img1": after.format(i=i),
                "sents": [" Crop the photo "],
                "uid": f"Reddit_{i}",
            }
            for i in indices
        ]
        for split, indices in SPLITS.items()
    }
    if layout == "renamed":
        return _images("images/Reddit_{i}.JPG", "sc_images/Reddit_{i}.png") | annotations
    return _images(f"images/{before}", f"images/{after}") | annotations


def levir_cc_files():
    records = [
        {
            "filename": f"{split}_{i:06d}.png",
            "imgid": i,
            "split": split,
            "changeflag": i % 2,
            "sentences": [{"raw": " a road is built ." if i % 2 else " there is no difference ."}],
        }
        for i, split in _SPLIT_OF.items()
    ]
    sides = (f"images/{{split}}/{letter}/{{split}}_{{i:06d}}.png" for letter in "AB")
    return _images(*sides) | {"LevirCCcaptions.json": {"images": records}}


def dubai_cc_files():
    def records(split):
        return [
            {
                "filename": f"{i}x0.tif",
                "image_id": number,
                "split": split,
                "sentences": [{"raw": "A road was built." if i % 2 else "No change to mention."}],
            }
            for number, i in enumerate(SPLITS[split])
        ]

    return _images(*(f"imgs_tiles/RGB/500_{year}/{{i}}x0.tif" for year in (2000, 2010))) | {
        f"descriptions/{word}_Dubai_CC.json": {"images": records(split)}
        for word, split in zip(("Train", "Validation", "Test"), SPLITS, strict=True)
    }


def second_cc_files():
    pictures = _images(*(f"{{split}}/rgb/{letter}/{{split}}_{{i:06d}}.png" for letter in "AB"))
    masks = {name.replace("rgb", "sem"): noise(0) for name in pictures}
    return pictures | masks | {"SECOND-CC-AUG.json": levir_cc_files()["LevirCCcaptions.json"]}


def as_features(contents, shape):
    """A download with each of its images replaced by a `.npy` file, named as the releases do."""
    replaced = {}
    for name, value in contents.items():
        if isinstance(value, bytes):
            generator, buffer = np.random.default_rng(zlib.crc32(value)), io.BytesIO()
            np.save(buffer, generator.random(shape, np.float32))
            name, value = f"{name.replace('images/', 'features/')}.npy", buffer.getvalue()
        replaced[name] = value
    return replaced


def load(name, source, **settings):
    return load_dataset(get_builder(DataSettings(name=name, source=str(source), **settings)))


DOWNLOADS = {
    "clevr_change": clevr_change_files(),
    "spot_the_diff": spot_the_diff_files(),
    "spot_the_diff_multi": spot_the_diff_files(),
    "image_editing_request": image_editing_request_files(),
    "levir_cc": levir_cc_files(),
    "dubai_cc": dubai_cc_files(),
    "second_cc": second_cc_files(),
}
TEST_IDS = {
    "clevr_change": ["000009.png", "000009.png_n", "000256.png", "000256.png_n"],
    "spot_the_diff": ["9.png", "256.png"],
    "spot_the_diff_multi": ["000009.png", "000256.png"],
    "image_editing_request": ["Reddit_256", "Reddit_9"],
    "levir_cc": ["test_000009.png", "test_000256.png"],
    "dubai_cc": ["256x0.tif", "9x0.tif"],
    "second_cc": ["test_000009.png", "test_000256.png"],
}
