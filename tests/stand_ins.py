"""Folders in CLEVR-DC's layouts. Their captions are stand-ins, which describe no picture."""

import json

import numpy as np

from medic_jax.images import encode_png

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
