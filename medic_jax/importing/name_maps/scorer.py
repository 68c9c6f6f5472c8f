"""Maps SCORER's state dicts to our parameters."""

from typing import Any

from medic_jax.importing.name_maps.common import (
    Weights,
    bare_attention,
    linear,
    norm,
    numbered,
    shared_decoder,
)


def scorer_params(weights: Weights, grid: tuple[int, int]) -> dict[str, Any]:
    """Converts SCORER. The position embeddings are cropped to `grid`."""
    backbone = {
        "embedder": {
            "projection": linear(weights, "encoder.img.0"),
            "rows": weights["encoder.h_embedding.weight"][: grid[0]],
            "columns": weights["encoder.w_embedding.weight"][: grid[1]],
        },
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


def cbr_weights(weights: Weights) -> dict[str, Any]:
    """Builds SCORER's `frozen` collection from the `cbr.*` weights, which checkpoints lack."""
    cbr = {
        "join": linear(weights, "cbr.conv1"),
        "attention_in": {"kernel": weights["cbr.mh_att.in_proj_weight"].T},
        "attention_out": {"kernel": weights["cbr.mh_att.out_proj.weight"].T},
        "imagine": linear(weights, "cbr.conv2.0"),
        "query": linear(weights, "cbr.contra.query"),
        "key": linear(weights, "cbr.contra.key"),
        "log_scale": weights["cbr.contra.logit_scale"],
    }
    return {"backbone": {"cbr": cbr}}
