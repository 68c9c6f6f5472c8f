"""The functions of the module that was `evaluation.clip`. CLIP is in `pretrained.clip`."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np

from medic_jax.pretrained.clip import ImageTower, TextTower, Tower
from medic_jax.pretrained.vit import ACTIVATIONS

__all__ = ["ACTIVATIONS", "Tower", "Weights", "embed_images", "embed_texts"]

Weights = Mapping[str, jax.Array]


def embed_images(weights: Weights, tower: Tower, pixels: jax.Array) -> jax.Array:
    return _embed(ImageTower, weights, tower, pixels)


def embed_texts(weights: Weights, tower: Tower, tokens: jax.Array, ends: jax.Array) -> jax.Array:
    return _embed(TextTower, weights, tower, tokens, ends)


def _embed(kind: Any, weights: Weights, tower: Tower, *inputs: jax.Array) -> jax.Array:
    network = kind.build({name: array.shape for name, array in weights.items()}, tower)
    frozen = network.load(lambda name, shape: np.reshape(weights[name], shape))
    return network.apply({"frozen": frozen}, *inputs)
