"""The size of a dataset: from its manifest, its recipe or its published figures."""

import dataclasses
import math
import os
from collections.abc import Sequence
from pathlib import Path

from medic_jax.config.settings import DataSettings, SyntheticSettings
from medic_jax.datasets.custom.pairs import read_collection
from medic_jax.datasets.custom.splits import HELD_OUT_SHARE
from medic_jax.datasets.loading import get_builder
from medic_jax.datasets.records import SPLITS
from medic_jax.datasets.registry import BUILDERS
from medic_jax.errors import UserError, unknown_choice
from medic_jax.io import files
from medic_jax.text.taxonomy import CLEVR, Taxonomy
from medic_jax.text.vocabulary import Vocabulary

CAPTION_WORDS = 30  # The longest caption that a manifest is assumed to have, if none is given.
_RENDERED_BYTES_PER_PIXEL = 0.75
_RENDER_SECONDS_PER_PIXEL = 5e-7


@dataclasses.dataclass(frozen=True)
class DataSize:
    """What a dataset costs to store and to train on.

    Attributes:
        pairs: The number in each of `SPLITS`.
        images: The number of distinct images, in all splits and in the training split.
        image_bytes: The mean size of an image's file.
        words: The size of the vocabulary.
        assumption: What was assumed for want of a published figure, as a sentence for the user.
        feature_file: One of the files, if the dataset has .npy features in place of images.
        prepared: The digests of each pair's two images, if the dataset is in the cache.
    """

    pairs: tuple[int, ...]
    images: tuple[int, int]
    image_bytes: float
    words: int
    taxonomy: Taxonomy = CLEVR
    assumption: str = ""
    render_seconds: float = 0.0
    feature_file: Path | None = None
    prepared: frozenset[tuple[str, str]] = frozenset()


_SPOT_THE_DIFF = DataSize(
    (8_566, 1_493, 1_270),
    (22_658, 17_132),
    95e3,
    2_054,
    assumption="Spot-the-Diff's images are assumed to take 95 kB each.",
)
# The sizes of CLEVR-Change's and LEVIR-CC's files are the means of 121 and 8 real ones.
PUBLISHED = {
    "clevr_change": DataSize((67_660, 3_976, 7_970), (119_409, 101_490), 186e3, 72),
    "clevr_dc": DataSize(
        (40_800, 2_400, 4_800),
        (96_000, 81_600),
        186e3,
        83,
        assumption="CLEVR-DC's images are assumed to take 186 kB each, as CLEVR-Change's do.",
    ),
    "spot_the_diff": _SPOT_THE_DIFF,
    "spot_the_diff_multi": _SPOT_THE_DIFF,
    "image_editing_request": DataSize(
        (3_061, 383, 495),
        (5_883, 5_014),
        500e3,
        2_144,
        assumption="Image Editing Request's images are assumed to take 500 kB each.",
    ),
    "levir_cc": DataSize((6_815, 1_333, 1_929), (20_154, 13_630), 124e3, 1_000),
}


def data_size(settings: DataSettings) -> DataSize:
    if settings.name not in BUILDERS:
        raise unknown_choice("data.name", settings.name, BUILDERS)
    if settings.name in PUBLISHED:
        taxonomy = BUILDERS[settings.name].taxonomy
        size = dataclasses.replace(PUBLISHED[settings.name], taxonomy=taxonomy)
    elif settings.name == "synthetic":
        size = _synthetic(settings.synthetic)
    else:
        size = _manifest(settings) if settings.name == "custom" else _registered(settings)
    return dataclasses.replace(size, prepared=_prepared_images(settings))


def assumed_size(pairs: int) -> DataSize:
    """The size of a user's dataset of which only the number of pairs is known."""
    held_out = max(1, round(HELD_OUT_SHARE * pairs))
    assumption = (
        f"With no manifest, this assumes {pairs:,} pairs of 1 MB images, with six change types "
        f"and captions of up to {CAPTION_WORDS} words. Give --pairs=N or --config.data.source."
    )
    return _unshared((pairs - 2 * held_out, held_out, held_out), 1e6, assumption)


def _unshared(pairs: Sequence[int], image_bytes: float, assumption: str) -> DataSize:
    images = 2 * sum(pairs), 2 * pairs[0]
    return DataSize(tuple(pairs), images, image_bytes, 1_000, assumption=assumption)


def _registered(settings: DataSettings) -> DataSize:
    """Only its builder knows a dataset that the user has added, so its source must be there."""
    builder = get_builder(settings)
    pairs = [builder.count(split) for split in SPLITS]
    assumption = f"{settings.name} is assumed to have 1,000 words, and no image in two pairs."
    size = _unshared(pairs, builder.expected_bytes() / (2 * sum(pairs)), assumption)
    return dataclasses.replace(
        size, taxonomy=builder.taxonomy, feature_file=builder.sample_feature_file()
    )


def _synthetic(recipe: SyntheticSettings) -> DataSize:
    """The pairs of a training scene share one image, and beyond six they are reversed pairs."""
    scenes, rest = divmod(recipe.train_pairs, recipe.pairs_per_scene)
    whole, last = (n and 1 + min(n, len(CLEVR.names)) for n in (recipe.pairs_per_scene, rest))
    training = scenes * whole + last
    images = training + 2 * (recipe.validation_pairs + recipe.test_pairs)
    pixels = math.prod(recipe.image_size)
    return DataSize(
        (recipe.train_pairs, recipe.validation_pairs, recipe.test_pairs),
        (images, training),
        _RENDERED_BYTES_PER_PIXEL * pixels,
        PUBLISHED["clevr_change"].words,
        render_seconds=_RENDER_SECONDS_PER_PIXEL * pixels * images,
    )


def _manifest(settings: DataSettings) -> DataSize:
    collection = read_collection(settings)
    pairs = [pair for pair in collection.pairs.values() if pair.is_complete]
    if not (training := collection.training_pairs()):
        raise UserError(f"{settings.source} has no complete training pair. Add some.")
    paths = [path for pair in pairs for path in pair.paths]
    has_features = paths[0].suffix.lower() == ".npy"  # These are read where they are.
    return DataSize(
        tuple(sum(pair.split == split for pair in pairs) for split in SPLITS),
        (len(set(paths)), len({path for pair in training for path in pair.paths})),
        0 if has_features else sum(path.stat().st_size for path in paths) / len(paths),
        len(Vocabulary.from_captions(text for pair in training for text in pair.captions).words),
        collection.typing.taxonomy,
        feature_file=paths[0] if has_features else None,
    )


def _prepared_images(settings: DataSettings) -> frozenset[tuple[str, str]]:
    home = files.cache_dir() / "datasets" / settings.name
    if not home.is_dir():
        return frozenset()
    if settings.name in PUBLISHED:  # Its builder may unpack archives, so the newest copy stands in.
        copies = list(home.glob("*/[0-9]*/metadata.json"))
    else:
        copies = list(Path(get_builder(settings).data_dir).glob("metadata.json"))
    if not copies:
        return frozenset()
    splits = files.read_json(max(copies, key=os.path.getmtime)).values()
    return frozenset((pair["before"], pair["after"]) for split in splits for pair in split)
