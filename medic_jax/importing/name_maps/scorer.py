"""Maps SCORER's state dicts to our parameters."""

from typing import Any

from medic_jax.importing.name_maps.common import (
    Weights,
    bare_attention,
    embedder,
    linear,
    norm,
    numbered,
    shared_decoder,
)


def scorer_params(weights: Weights, grid: tuple[int, int]) -> dict[str, Any]:
    """Converts SCORER. The position embeddings are cropped to `grid`."""
    backbone = {
        "embedder": embedder(weights, grid),
        "memory_projection": linear(weights, "encoder.embed_fc.0"),
        **shared_decoder(weights),
    }
    for index, layer in enumerate(numbered(weights, "encoder.scorer")):
        backbone[f"encoder_{index}"] = {
            "attention": bare_attention(weights, f"{layer}.attention"),
            "norm": norm(weights, f"{layer}.attention.layer_norm"),
            "log_scale": weights[f"{layer}.attention.logit_scale"],
        }
    return {"backbone": backbone}
