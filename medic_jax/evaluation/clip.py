"""CLIP's two encoders, as functions of weights under the names that Transformers gives them."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp

Weights = Mapping[str, jax.Array]

ACTIVATIONS: dict[str, Callable[[jax.Array], jax.Array]] = {
    "quick_gelu": lambda x: x * jax.nn.sigmoid(1.702 * x),
    "gelu": lambda x: jax.nn.gelu(x, approximate=False),
}


@dataclasses.dataclass(frozen=True)
class Tower:
    """What the shapes of one encoder's weights do not tell."""

    heads: int
    activation: str


def embed_images(weights: Weights, tower: Tower, pixels: jax.Array) -> jax.Array:
    """Unit vectors (B, D) for normalised pixels (B, H, W, 3)."""
    kernel = weights["vision_model.embeddings.patch_embedding.weight"]
    patches = jax.lax.conv_general_dilated(
        pixels, kernel, kernel.shape[2:], "VALID", dimension_numbers=("NHWC", "OIHW", "NHWC")
    ).reshape(len(pixels), -1, len(kernel))
    summary = jnp.tile(weights["vision_model.embeddings.class_embedding"], (len(pixels), 1, 1))
    x = jnp.concatenate([summary, patches], axis=1)
    x += weights["vision_model.embeddings.position_embedding.weight"][None]
    x = _norm(weights, "vision_model.pre_layrnorm", x)  # The files spell it so.
    x = _transformer(weights, "vision_model", tower, x, causal=False)
    x = _norm(weights, "vision_model.post_layernorm", x)
    return _unit(x[:, 0] @ weights["visual_projection.weight"].T)


def embed_texts(weights: Weights, tower: Tower, tokens: jax.Array, ends: jax.Array) -> jax.Array:
    """Unit vectors (B, D) for tokens (B, L) whose end marks are at `ends` (B,)."""
    x = weights["text_model.embeddings.token_embedding.weight"][tokens]
    x += weights["text_model.embeddings.position_embedding.weight"][None, : tokens.shape[1]]
    x = _transformer(weights, "text_model", tower, x, causal=True)
    x = _norm(weights, "text_model.final_layer_norm", x)
    return _unit(x[jnp.arange(len(x)), ends] @ weights["text_projection.weight"].T)


def _transformer(
    weights: Weights, name: str, tower: Tower, x: jax.Array, *, causal: bool
) -> jax.Array:
    layers = (f"{name}.encoder.layers.{index}" for index in itertools.count())
    for layer in itertools.takewhile(lambda n: f"{n}.layer_norm1.weight" in weights, layers):
        y = _norm(weights, f"{layer}.layer_norm1", x)
        query, key, value = (
            _dense(weights, f"{layer}.self_attn.{part}_proj", y).reshape(
                *y.shape[:2], tower.heads, -1
            )
            for part in "qkv"
        )
        y = jax.nn.dot_product_attention(query, key, value, is_causal=causal).reshape(x.shape)
        x += _dense(weights, f"{layer}.self_attn.out_proj", y)
        y = _dense(weights, f"{layer}.mlp.fc1", _norm(weights, f"{layer}.layer_norm2", x))
        x += _dense(weights, f"{layer}.mlp.fc2", ACTIVATIONS[tower.activation](y))
    return x


def _dense(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"][None, None]


def _norm(weights: Weights, name: str, x: jax.Array) -> jax.Array:
    scale, bias = (weights[f"{name}.{part}"][None, None] for part in ("weight", "bias"))
    centred = x - x.mean(axis=-1, keepdims=True)
    return centred * jax.lax.rsqrt(x.var(axis=-1, keepdims=True) + 1e-5) * scale + bias


def _unit(x: jax.Array) -> jax.Array:
    return x / jnp.linalg.norm(x, axis=-1, keepdims=True)
