"""CLIPScore: 100 times the cosine similarity of a caption and its after image, clipped at 0."""

import functools
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from PIL import Image

from medic_jax.datasets.manifest import read_manifest
from medic_jax.errors import UserError, abridge
from medic_jax.io.files import read_json
from medic_jax.io.ids import id_key
from medic_jax.io.scaling import Scaling
from medic_jax.pretrained import clip, hub
from medic_jax.pretrained.parameters import checked
from medic_jax.pretrained.tensors import TensorFiles
from medic_jax.pretrained.tokenizer import build_tokenizer
from medic_jax.pretrained.vit import ACTIVATIONS
from medic_jax.runtime.progress import progress_bar

_FILES = ("config.json", "tokenizer.json", "model.safetensors")
_REMEDY = f"Give --clip a CLIP model's folder or Hugging Face name, with {', '.join(_FILES)}."
_BATCH_SIZE = 32


def after_images(manifest: Path, ids: Collection[str]) -> dict[str, Path]:
    """Reads each id's after image from a manifest with the columns id, before and after."""
    entries = read_manifest(manifest, needs_captions=False)
    listed = {id_key(entry.id): entry.paths[1] for entry in entries}
    listed |= {entry.id: entry.paths[1] for entry in entries}
    if missing := [key for key in ids if key not in listed and id_key(key) not in listed]:
        raise UserError(f"{manifest} has no row with the id {abridge(missing)}. Add one per pair.")
    return {key: listed.get(key) or listed[id_key(key)] for key in ids}


def clip_scores(
    model: str, captions: Mapping[str, str], images: Mapping[str, Path]
) -> dict[str, float]:
    """Scores each caption with a CLIP model from a folder or the Hub. An empty one scores 0."""
    network, ids, scores = _Clip(model), list(captions), {}
    with progress_bar("CLIPScore", len(ids), "pair") as bar:
        for start in range(0, len(ids), _BATCH_SIZE):
            batch = ids[start : start + _BATCH_SIZE]
            cosines = network.cosines(
                [captions[key] for key in batch], [images[key] for key in batch]
            )
            for key, cosine in zip(batch, cosines, strict=True):
                scores[key] = 100 * max(cosine, 0.0) if captions[key] else 0.0
            bar.update(len(batch))
    return scores


class _Clip:
    def __init__(self, model: str) -> None:
        config = read_json(hub.fetch(model, ["config.json"], _REMEDY))
        if not isinstance(config, dict) or config.get("model_type") != "clip":
            raise UserError(f"{model} is not a CLIP model. {_REMEDY}")
        text = _tower_config(config, "text", heads=8)
        vision = _tower_config(config, "vision", heads=12)
        tokenizer_json = read_json(hub.fetch(model, ["tokenizer.json"], _REMEDY))
        tensors = TensorFiles.of_model(model, _REMEDY)
        try:
            self._tokenizer = build_tokenizer(tokenizer_json)
            self._towers = (
                clip.TextTower.build(tensors.shapes, text),
                clip.ImageTower.build(tensors.shapes, vision),
            )
        except (KeyError, ValueError) as error:
            raise UserError(f"Cannot load {model}: {error!r}. {_REMEDY}") from error
        self._weights = [tower.load(checked(tensors, model, _REMEDY)) for tower in self._towers]
        self._scaling = Scaling()
        self._length, self._size = self._towers[0].length, self._towers[1].size

    def cosines(self, captions: Sequence[str], images: Sequence[Path]) -> list[float]:
        # Attention is causal, so padding after the end token has no effect.
        tokens, ends = np.zeros((len(captions), self._length), np.int32), []
        for row, caption in zip(tokens, captions, strict=True):
            *words, end = self._tokenizer.encode(caption.encode(errors="replace").decode()).ids
            ends.append(min(len(words), self._length - 1))
            row[: ends[-1] + 1] = [*words[: ends[-1]], end]
        pixels = np.stack([self._pixels(path) for path in images])
        return _cosines(self._weights, self._towers, tokens, np.array(ends), pixels).tolist()

    def _pixels(self, path: Path) -> np.ndarray:
        """Resizes the shorter side to CLIP's input size, crops the centre and normalises."""
        (image,) = self._scaling.load(path)
        width, height = (side * self._size // min(image.size) for side in image.size)
        left, top = (width - self._size) // 2, (height - self._size) // 2
        scaled = image.resize((width, height), Image.Resampling.BICUBIC)
        square = scaled.crop((left, top, left + self._size, top + self._size))
        return ((np.asarray(square) / 255 - clip.MEAN) / clip.STD).astype(np.float32)


@functools.partial(jax.jit, static_argnames="towers")
@jax.default_matmul_precision("highest")  # A GPU would round the products to TF32.
def _cosines(
    weights: Sequence[Any],
    towers: tuple[Any, Any],
    tokens: jax.Array,
    ends: jax.Array,
    pixels: jax.Array,
) -> jax.Array:
    texts = towers[0].apply({"frozen": weights[0]}, tokens, ends)
    return jnp.sum(texts * towers[1].apply({"frozen": weights[1]}, pixels), axis=-1)


def _tower_config(config: Mapping[str, Any], name: str, heads: int) -> clip.Tower:
    """Reads one tower's config, which omits the values that are Transformers' defaults."""
    stated = config.get(f"{name}_config") or {}
    activation = stated.get("hidden_act", "quick_gelu")
    if activation not in ACTIVATIONS:
        raise UserError(f"This CLIP uses {activation}. Choose one with {' or '.join(ACTIVATIONS)}.")
    return clip.Tower(stated.get("num_attention_heads", heads), activation)
