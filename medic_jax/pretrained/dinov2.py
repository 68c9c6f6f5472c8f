"""DINOv2 (Oquab et al., 2023), a self-supervised vision transformer."""

from typing import Any

import numpy as np

from medic_jax.pretrained.layers import Stack, Tuning
from medic_jax.pretrained.parameters import Renamed, TensorSource, load_frozen
from medic_jax.pretrained.vit import Vit

PATCH_SIZE = 14
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SMALL = Stack(width=384, hidden=1536, layers=12, heads=6, epsilon=1e-6)
BASE = Stack(width=768, hidden=3072, layers=12, heads=12, epsilon=1e-6)

_NAMES = {
    "embeddings.class_embedding": "embeddings.cls_token",
    "embeddings.position_embedding": "embeddings.position_embeddings",
    "patch_embedding.": "patch_embeddings.projection.",
    "layers.": "layer.",
    "layer_norm": "norm",
    "self_attn.projection": "attention.output.dense",
    "post_layernorm": "layernorm",
}
_QKV = tuple(f"attention.attention.{part}" for part in ("query", "key", "value"))
_LAYER_SCALES = {"self_attn.projection": "layer_scale1", "mlp.fc2": "layer_scale2"}


def network(sizes: Stack) -> Vit:
    return Vit(Tuning(), sizes, PATCH_SIZE, trained_grid=37)


def load(sizes: Stack, source: TensorSource) -> Any:
    """The weights of `network(sizes)`, from tensors that have Transformers' names."""
    renamed = Renamed(source, _NAMES, _QKV)

    def with_layer_scale(name: str, shape: tuple[int, ...]) -> np.ndarray:
        """Folds DINOv2's LayerScale into the last linear layer of each residual branch."""
        tensor = renamed(name, shape)
        for branch, scale in _LAYER_SCALES.items():
            if branch in name:
                scales = renamed(f"{name.partition(branch)[0]}{scale}.lambda1", shape[:1])
                return (tensor.T.astype(np.float32) * scales).T
        return tensor

    sample = np.zeros((1, PATCH_SIZE, PATCH_SIZE, 3), np.float32)
    return load_frozen(network(sizes), with_layer_scale, sample)
