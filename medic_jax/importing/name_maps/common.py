"""Converts the layers and blocks that several of the PyTorch models share."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

Weights = Mapping[str, np.ndarray]

DECODER_LAYERS = "decoder.core.layer"


def numbered(weights: Weights, prefix: str) -> Iterator[str]:
    """Yields the name of each module in the `ModuleList` at `prefix`."""
    index = 0
    while any(name.startswith(f"{prefix}.{index}.") for name in weights):
        yield f"{prefix}.{index}"
        index += 1


def linear(weights: Weights, name: str) -> Weights:
    matrix = weights[f"{name}.weight"]  # A 1x1 convolution has two more axes.
    return {"kernel": matrix.reshape(matrix.shape[:2]).T, "bias": weights[f"{name}.bias"]}


def norm(weights: Weights, name: str) -> Weights:
    return {"scale": weights[f"{name}.weight"], "bias": weights[f"{name}.bias"]}


def embedder(weights: Weights, grid: tuple[int, int]) -> dict[str, Any]:
    return {
        "projection": linear(weights, "encoder.img.0"),
        "rows": weights["encoder.h_embedding.weight"][: grid[0]],
        "columns": weights["encoder.w_embedding.weight"][: grid[1]],
    }


def bare_attention(weights: Weights, name: str) -> dict[str, Weights]:
    return {part: linear(weights, f"{name}.{part}") for part in ("query", "key", "value")}


def shared_decoder(weights: Weights) -> dict[str, Any]:
    """Converts SCORER's decoder. SMART's is the same, plus a `switch` block in each layer."""
    decoder: dict[str, Any] = {
        "words": weights["decoder.core.embed.weight"],
        "word_projection": linear(weights, "decoder.core.fc.0"),
        "word_norm": norm(weights, "decoder.core.fc.2"),
        "logits": linear(weights, "decoder.logit"),
    }
    for index, layer in enumerate(numbered(weights, DECODER_LAYERS)):
        decoder[f"decoder_{index}"] = {
            "self_attention": bare_attention(weights, f"{layer}.self_attention"),
            "self_norm": norm(weights, f"{layer}.norm1"),
            "cross_attention": bare_attention(weights, f"{layer}.dec_enc_attention"),
            "cross_norm": norm(weights, f"{layer}.norm2"),
            "hidden": linear(weights, f"{layer}.hidden_intermediate.dense"),
            "out": linear(weights, f"{layer}.output.dense"),
            "out_norm": norm(weights, f"{layer}.output.LayerNorm"),
        }
    return decoder
