"""The TFDS builder of the synthetic scenes."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from medic_jax.config.settings import SyntheticSettings
from medic_jax.datasets.builder import Example, PairBuilder
from medic_jax.datasets.records import Record
from medic_jax.datasets.synthetic.changes import Changes
from medic_jax.datasets.synthetic.judge import SceneJudge
from medic_jax.datasets.synthetic.pairs import MAX_PAIRS_PER_SCENE, generate, sample_pairs
from medic_jax.errors import UserError
from medic_jax.io.images import encode_png
from medic_jax.text.taxonomy import CLEVR

logger = logging.getLogger(__name__)


class Synthetic(PairBuilder):
    """CLEVR-like scenes that are ray-traced from a seed."""

    taxonomy = CLEVR
    labeller = "clevr"

    def inspect_source(self) -> Any:
        if self.settings.source:
            raise UserError(
                "The synthetic dataset renders its own scenes and cannot use data.source. "
                "Pass the config of your dataset, such as --config=configs/clevr_dc.py."
            )
        recipe = dataclasses.asdict(self.settings.synthetic)
        if recipe["most_changes"] == 1:  # Omitted at its default, so that older caches stay valid.
            del recipe["most_changes"]
        return recipe

    def count(self, split: str) -> int:
        return getattr(self.settings.synthetic, f"{split}_pairs")

    def examples(self, split: str) -> Iterator[Example]:
        settings = self.settings.synthetic
        recipe = _recipe(settings, split)
        pairs = generate(count=self.count(split), size=settings.image_size, **recipe)
        shape = (*settings.image_size, 3)

        @functools.lru_cache(MAX_PAIRS_PER_SCENE)  # The pairs of a scene share their images.
        def encode(pixels: bytes) -> bytes:
            return encode_png(np.frombuffer(pixels, np.uint8).reshape(shape))

        for pair in pairs:
            before, after = encode(pair.before.tobytes()), encode(pair.after.tobytes())
            yield Example(pair.id, before, after, pair.captions, pair.types)

    def judge(self, split: str, records: Sequence[Record]) -> SceneJudge:
        scenes = recover_changes(self.settings.synthetic, split, records)
        if lost := len(records) - len(scenes):
            logger.warning(
                "%d %s scenes come out differently here than where they were rendered, so only a "
                "reference counts as a right caption of them.",
                lost,
                split,
            )
        return SceneJudge(scenes)


def recover_changes(
    settings: SyntheticSettings, split: str, records: Sequence[Record]
) -> dict[str, Changes]:
    """Samples the scenes of prepared pairs again from their seed, which renders nothing.

    A device that rounds differently may reject a scene that another accepted. Its captions then
    differ from the stored ones, and the pair is left out.
    """
    stored = {record.id: record.captions for record in records}
    count = getattr(settings, f"{split}_pairs")
    pairs = itertools.islice(sample_pairs(**_recipe(settings, split)), count)
    return {id: changes for id, captions, changes in pairs if stored.get(id) == captions}


def _recipe(settings: SyntheticSettings, split: str) -> dict[str, Any]:
    return {
        "seed": settings.seed,
        "split": split,
        "viewpoint": settings.viewpoint,
        "objects": settings.objects,
        # Pairs that are scored must be independent, so each has a scene of its own.
        "pairs_per_scene": settings.pairs_per_scene if split == "train" else 1,
        "most_changes": settings.most_changes,
    }
