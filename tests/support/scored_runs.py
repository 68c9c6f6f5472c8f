"""Scored runs for the report's tests: random weights, and captions whose verdicts are known."""

import dataclasses
import functools
import json
import re

import numpy as np

from medic_jax.config import base
from medic_jax.datasets.records import Record
from medic_jax.decoding.predictions import Prediction
from medic_jax.evaluation.metrics import WITHOUT_JAVA
from medic_jax.evaluation.splits import CaptionedSplit
from medic_jax.experiment.resolve import resolve
from medic_jax.io.images import encode_png
from medic_jax.models.captioner import build_model
from medic_jax.report import ScoredRun
from medic_jax.storage.run_folder import RunFolder
from medic_jax.storage.trained_model import TrainedModel
from medic_jax.text.taxonomy import CLEVR, NO_CHANGE
from tests.support import tiny

SENTENCES = {
    "color": "the {} cube turned red",
    "texture": "the {} cube became shiny",
    "add": "the {} cube has been added",
    "drop": "the {} cube is missing",
    "move": "the {} cube moved",
    NO_CHANGE: "the scene remains the same",
}
_ADJECTIVES = ("tiny", "big", "small", "large", "blue")
_IMAGES = 7


class Features:
    """Stands in for the cache: a digest is the seed of its features."""

    def read(self, digests):
        rngs = [np.random.default_rng(int(digest)) for digest in digests]
        return np.float16([rng.normal(size=tiny.SPEC.feature_shape) for rng in rngs])


def scored_run(folder, count=24, *, use_medic=True, taxonomy=CLEVR, image_size=(12, 20), **spec):
    """Types take turns. Every fourth caption is wrong, and with MEDIC every third route."""
    spec = dataclasses.replace(tiny.SPEC, taxonomy=taxonomy, **spec)
    settings = resolve(base.get_config())
    settings = dataclasses.replace(
        settings,
        model=dataclasses.replace(tiny.SETTINGS, use_medic=use_medic, decoder_layers=1),
        eval=dataclasses.replace(settings.eval, batch_size=16),
    )
    model = build_model(settings.model, settings.loss, taxonomy, spec.vocabulary)
    trained = TrainedModel(settings, spec, model, _params(taxonomy, use_medic), step=20)

    names, records, predictions = taxonomy.names, [], []
    for row in range(count):
        truth, other = names[row % len(names)], names[(row + 1) % len(names)]
        references = tuple(SENTENCES[truth].format(word) for word in _ADJECTIVES)
        digests = str(row % _IMAGES), str(row // _IMAGES % _IMAGES)
        records.append(Record(f"pair-{row}", references, ((truth,),) * 5, *digests))
        said, routed = other if row % 4 == 0 else truth, other if row % 3 == 0 else truth
        caption = SENTENCES[said].format(_ADJECTIVES[row % 5])
        predictions.append(
            _routed(caption, routed, names) if use_medic else Prediction.unrouted(caption, said)
        )

    noise = np.random.default_rng(0).integers(256, size=(_IMAGES, *image_size, 3), dtype=np.uint8)
    images = {str(digest): encode_png(pixels) for digest, pixels in enumerate(noise)}
    captioned = CaptionedSplit(spec, records, predictions)
    results = {
        "parameters": 1234,
        "test": CaptionedSplit(spec, records[:48], predictions[:48]).results(WITHOUT_JAVA),
    }
    return ScoredRun(RunFolder(folder), trained, captioned, images, Features(), results, "test")


@functools.cache
def _full_params():
    return tiny.params(tiny.model())


def _params(taxonomy, use_medic):
    """The tiny model's weights, cut to fit. That is quicker than tracing another model."""
    full = _full_params()
    backbone, experts = full["backbone"], full["medic"]["experts"]
    if not use_medic:
        projection = backbone["memory_projection"]
        narrow = {**projection, "kernel": projection["kernel"][: 2 * tiny.SETTINGS.width]}
        return {"backbone": {**backbone, "memory_projection": narrow}}
    router = full["medic"]["router"]
    logits = {k: v[..., : len(taxonomy.changes)] for k, v in router["type"]["logits"].items()}
    medic = {
        "experts": {name: value[: len(taxonomy.names)] for name, value in experts.items()},
        "router": {**router, "type": {**router["type"], "logits": logits}},
    }
    return {"backbone": backbone, "medic": medic}


def _routed(caption, chosen, names):
    joint = {name: 0.3 / len(names) + 0.7 * (name == chosen) for name in names}
    return Prediction(caption, chosen != NO_CHANGE, 1 - joint.get(NO_CHANGE, 0), chosen, joint)


def with_pairs(scored, records=None, predictions=None):
    captioned = scored.captioned
    return dataclasses.replace(
        scored,
        captioned=CaptionedSplit(
            captioned.spec, records or captioned.records, predictions or captioned.predictions
        ),
    )


def log_training(scored, steps=(10, 20, 30), validate=True):
    lines = [
        {"step": step, "loss": 9 / step, "loss_caption": 8 / step, "loss_ccr": 0.0}
        | ({"validation_CIDEr": 50.0 - abs(step - 20)} if validate else {})
        for step in steps
    ]
    scored.run.path.mkdir(exist_ok=True)
    scored.run.metrics.write_text("".join(f"{json.dumps(line)}\n" for line in lines))


def gallery_of(path):
    """The pairs in a page's gallery, by id."""
    data = re.search(r'<script id="data"[^>]*>(.*?)</script>', path.read_text("utf-8"))[1]
    return {pair["id"]: pair for pair in json.loads(data)["pairs"]}


def text_of(path):
    """What a page says without its script."""
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", path.read_text("utf-8"))
    return " ".join(re.sub(r"<[^>]*>", " ", page).split())
