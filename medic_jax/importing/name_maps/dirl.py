"""Maps the state dicts of DIRL and of DIRL+MEDIC to our parameters."""

from typing import Any

import numpy as np

from medic_jax.importing.name_maps.common import Weights, embedder, linear, norm, numbered


def dirl_params(weights: Weights, grid: tuple[int, int]) -> dict[str, Any]:
    """Converts DIRL, and MEDIC if present. The position embeddings are cropped to `grid`."""
    core = "decoder.core"
    backbone = {
        "embedder": embedder(weights, grid),
        "decorrelation_head": _feed_forward(weights, "encoder.mlp.0", "encoder.mlp.3"),
        "memory_projection": linear(weights, f"{core}.embed_fc.0"),
        "memory_norm": norm(weights, f"{core}.embed_fc.1"),
        "words": weights[f"{core}.embed.weight"],
        "word_projection": linear(weights, f"{core}.fc.0"),
        "word_norm": norm(weights, f"{core}.fc.1"),
        "logits": linear(weights, "decoder.logit"),
    }
    for index, layer in enumerate(numbered(weights, "encoder.transformer")):
        backbone[f"encoder_{index}"] = {
            "attention": _attention(weights, f"{layer}.attention"),
            "norm": norm(weights, f"{layer}.norm1"),
        }
    for index, layer in enumerate(numbered(weights, f"{core}.layer")):
        backbone[f"decoder_{index}"] = {
            "self_attention": _attention(weights, f"{layer}.self_att"),
            "cross_attention": _attention(weights, f"{layer}.cross_att"),
            "feed_forward": _feed_forward(weights, f"{layer}.linear1", f"{layer}.linear2"),
            "self_norm": norm(weights, f"{layer}.norm1"),
            "cross_norm": norm(weights, f"{layer}.norm2"),
            "out_norm": norm(weights, f"{layer}.norm3"),
        }
    if changes := list(numbered(weights, "encoder.expert_modules_change")):
        return {"backbone": backbone, "medic": _medic(weights, changes)}
    return {"backbone": backbone}


def _medic(weights: Weights, changes: list[str]) -> dict[str, Any]:
    """Converts the experts and routers. Like our model, it omits a router with only one choice."""
    no_change = "encoder.expert_module_no_change"
    has_choice = {"change": f"{no_change}.key_memory" in weights, "type": len(changes) > 1}
    experts = [*changes, no_change] if has_choice["change"] else changes
    routers = {
        stage: {
            "hidden": _convolution(weights, f"encoder.{stage}_classifier.0"),
            "logits": _convolution(weights, f"encoder.{stage}_classifier.2"),
        }
        for stage, is_needed in has_choice.items()
        if is_needed
    }
    return {
        **({"router": routers} if routers else {}),
        "experts": {
            "keys": np.stack([weights[f"{expert}.key_memory"] for expert in experts]),
            "values": np.stack([weights[f"{expert}.value_memory"] for expert in experts]),
        },
    }


def _convolution(weights: Weights, name: str) -> Weights:
    kernel = weights[f"{name}.weight"].transpose(2, 3, 1, 0)
    return {"kernel": kernel, "bias": weights[f"{name}.bias"]}


def _feed_forward(weights: Weights, widen: str, narrow: str) -> dict[str, Weights]:
    return {"widen": linear(weights, widen), "narrow": linear(weights, narrow)}


def _attention(weights: Weights, name: str) -> dict[str, Weights]:
    matrices = np.split(weights[f"{name}.in_proj_weight"], 3)
    biases = np.split(weights[f"{name}.in_proj_bias"], 3)
    return {
        **{
            part: {"kernel": matrix.T, "bias": bias}
            for part, matrix, bias in zip(("query", "key", "value"), matrices, biases, strict=True)
        },
        "out": linear(weights, f"{name}.out_proj"),
    }
