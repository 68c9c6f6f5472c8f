"""Compares our DINOv2, SigLIP and CLIP with Transformers'.

Run it from the repository's root, in an environment that has torch and transformers as well:

    python -m benchmarks.check_vit

DINOv2 and SigLIP have their published weights, and CLIP has seeded ones of ViT-B/32's size. It
exits with status 1 if an output differs by more than 1e-4 of its largest value, and prints the
values that the tests pin.
"""

import sys
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import torch  # type: ignore[import-not-found]
import transformers  # type: ignore[import-not-found]

from medic_jax.io.files import read_json
from medic_jax.pretrained import clip, hub, siglip
from medic_jax.pretrained.parameters import checked
from medic_jax.pretrained.tensors import TensorFiles
from medic_jax.pretrained.tokenizer import build_tokenizer
from medic_jax.vision.encoders import EXTRACTORS

TOLERANCE = 1e-4
TEXTS = ["a photo of a cat", "Crème brûlée, 2 of them!"]

Outputs = Iterator[tuple[str, Any, Any]]  # A name, ours and theirs.


def seeded_images(size: tuple[int, int]) -> np.ndarray:
    return np.random.default_rng(0).uniform(-1, 1, (2, *size, 3)).astype(np.float32)


def channels_first(images: np.ndarray) -> Any:
    return torch.from_numpy(images).permute(0, 3, 1, 2)


def unit(x: Any) -> Any:
    return x / x.norm(dim=-1, keepdim=True)


def extractors() -> Outputs:
    for name in ("dinov2_small", "dinov2_base", "siglip"):
        encoder = EXTRACTORS[name]
        weights = encoder.read(encoder.default_weights)
        model = transformers.AutoModel.from_pretrained(encoder.default_weights).eval()
        for size in ((224, 224), encoder.input_size((27, 40))):
            images = seeded_images(size)
            if name == "siglip":
                theirs = model.vision_model(channels_first(images), interpolate_pos_encoding=True)[
                    0
                ]
            else:
                theirs = model(channels_first(images)).last_hidden_state[:, 1:]
            yield f"{name} {size}", jax.jit(encoder)(weights, images).reshape(theirs.shape), theirs


def siglip_embeddings() -> Outputs:
    model = transformers.AutoModel.from_pretrained(siglip.NAME).eval()
    source = checked(TensorFiles.of_model(siglip.NAME, ""), siglip.NAME, "")
    images = seeded_images((224, 224))
    ours = siglip.IMAGES.apply({"frozen": siglip.IMAGES.load(source)}, images)[1]
    yield "siglip image", ours, unit(model.vision_model(channels_first(images)).pooler_output)

    rules = read_json(hub.fetch(siglip.NAME, ["tokenizer.json"], ""))
    tokens = siglip.tokenize(build_tokenizer(rules), TEXTS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(siglip.NAME)
    ids = tokenizer(TEXTS, padding="max_length", return_tensors="pt").input_ids
    texts = siglip.TEXTS.apply({"frozen": siglip.TEXTS.load(source)}, tokens)
    yield "siglip text", texts, unit(model.text_model(ids).pooler_output)


def clip_embeddings() -> Outputs:
    torch.manual_seed(0)
    model = transformers.CLIPModel(transformers.CLIPConfig()).eval()
    images, tokens = seeded_images((224, 224)), np.array([[49406, 320, 2368, 49407, 0]])
    theirs = model(torch.from_numpy(tokens), channels_first(images))
    with tempfile.TemporaryDirectory() as folder:
        model.save_pretrained(folder)
        tensors = TensorFiles.of_model(folder, "")
        for kind, heads, inputs, expected in (
            (clip.ImageTower, 12, [images], theirs.image_embeds),
            (clip.TextTower, 8, [tokens, np.array([3])], theirs.text_embeds),
        ):
            tower: Any = kind.build(tensors.shapes, clip.Tower(heads, "quick_gelu"))
            weights = tower.load(checked(tensors, folder, ""))
            yield f"clip {kind.__name__}", tower.apply({"frozen": weights}, *inputs), expected


def main() -> int:
    worst = 0.0
    with torch.inference_mode():
        for outputs in (extractors, siglip_embeddings, clip_embeddings):
            for name, ours, theirs in outputs():
                expected = theirs.numpy()
                error, largest = np.abs(ours - expected).max(), np.abs(expected).max()
                worst = max(worst, error / max(largest, 1))
                pinned = [round(float(x), 5) for x in expected[-1].ravel()[-4:]]
                print(f"{name:24} differs by {error:.1e}, in values up to {largest:.1f}. {pinned}")
    return int(worst > TOLERANCE)


if __name__ == "__main__":
    sys.exit(main())
