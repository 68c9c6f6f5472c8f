"""Maps SMART's state dicts to our parameters."""

from typing import Any

import numpy as np

from medic_jax.importing.name_maps.common import (
    DECODER_LAYERS,
    Weights,
    bare_attention,
    linear,
    norm,
    numbered,
    shared_decoder,
)


def smart_params(weights: Weights, grid: tuple[int, int]) -> dict[str, Any]:
    """Converts SMART. Its position embeddings are relative, so they fit any `grid`."""
    summaries = [weights[f"encoder.{image}_cls_token"][0] for image in ("bef", "aft")]
    backbone = {
        "projection": linear(weights, "encoder.img.0"),
        "projection_norm": norm(weights, "encoder.img.1"),
        "encoder_0": {
            "attention": {
                **bare_attention(weights, "encoder.ssre"),
                "query_offsets": weights["encoder.ssre.rpe_q.lookup_table_weight"][0].T,
                "key_offsets": weights["encoder.ssre.rpe_k.lookup_table_weight"][0].T,
                "value_offsets": weights["encoder.ssre.rpe_v.lookup_table_weight"][0],
            },
            "norm": norm(weights, "encoder.ssre.layer_norm"),
        },
        "comparison": {
            "summaries": np.concatenate(summaries),
            "attention": bare_attention(weights, "encoder.encoder"),
            "norm": norm(weights, "encoder.encoder.layer_norm"),
        },
        "locator": {
            "gate_difference": {"kernel": weights["encoder.gate1.weight"].T},
            "gate_image": linear(weights, "encoder.gate2"),
            "content_difference": {"kernel": weights["encoder.context1.weight"].T},
            "content_image": linear(weights, "encoder.context2"),
            "hidden": linear(weights, "encoder.embed.0"),
            "norm": norm(weights, "encoder.embed.1"),
            "out": linear(weights, "encoder.att"),
        },
        "contrast_head": linear(weights, "encoder.common_proj"),
        "memory_projection": linear(weights, "encoder.embed_fc.0"),
        **shared_decoder(weights),
    }
    for index, layer in enumerate(numbered(weights, DECODER_LAYERS)):
        backbone[f"decoder_{index}"]["switch"] = {
            "class_hidden": linear(weights, f"{layer}.pos1.0"),
            "class_logits": linear(weights, f"{layer}.weight_pos"),
            "class_embedding": linear(weights, f"{layer}.pos2.0"),
            "class_norm": norm(weights, f"{layer}.pos2.2"),
            "gate_hidden": linear(weights, f"{layer}.gate1x.0"),
            "gate": linear(weights, f"{layer}.gate2x"),
            "norm": norm(weights, f"{layer}.norm3"),
        }
    return {"backbone": backbone}
