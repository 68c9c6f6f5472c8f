"""The sizes of a BLIP-2, from a Transformers `config.json` or from a run's settings."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from medic_jax.config.settings import ModelSettings
from medic_jax.pretrained.configs import positive, require_type, section, stack
from medic_jax.pretrained.layers import Stack

RANDOM_IMAGE_SIZE = 64
OPT_2_7B = {
    "model_type": "blip-2",
    "text_config": {
        "hidden_size": 2560,
        "ffn_dim": 10240,
        "num_hidden_layers": 32,
        "num_attention_heads": 32,
    },
}

# A config may leave out any value that is Transformers' default.
_DEFAULTS: Mapping[str, Mapping[str, int | float]] = {
    "vision_config": {
        "hidden_size": 1408,
        "intermediate_size": 6144,
        "num_hidden_layers": 39,
        "num_attention_heads": 16,
        "layer_norm_eps": 1e-6,
        "image_size": 224,
        "patch_size": 14,
    },
    "qformer_config": {
        "hidden_size": 768,
        "intermediate_size": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "layer_norm_eps": 1e-12,
        "cross_attention_frequency": 2,
    },
    "text_config": {
        "hidden_size": 768,
        "ffn_dim": 3072,
        "num_hidden_layers": 12,
        "num_attention_heads": 12,
        "vocab_size": 50272,
        "max_position_embeddings": 2048,
        "bos_token_id": 2,
    },
}
# Only the default value of these options is implemented.
_FIXED: Mapping[str, Mapping[str, Any]] = {
    "vision_config": {"hidden_act": "gelu", "qkv_bias": True},
    "qformer_config": {"hidden_act": "gelu", "position_embedding_type": "absolute"},
    "text_config": {
        "model_type": "opt",
        "activation_function": "relu",
        "do_layer_norm_before": True,
        "_remove_final_layer_norm": False,
        "enable_bias": True,
        "layer_norm_elementwise_affine": True,
        "tie_word_embeddings": True,
    },
}
_OPT_EPSILON = 1e-5


@dataclasses.dataclass(frozen=True)
class Architecture:
    """The sizes that define a BLIP-2.

    Attributes:
        cross_every: The Q-Former has cross-attention in layers whose index is a multiple of this.
        words: The number of rows in OPT's embedding table, which may exceed the tokeniser's size.
        start: The start token's id. OPT uses it as the end token too.
    """

    vision: Stack
    qformer: Stack
    language: Stack
    image_size: int
    patch_size: int
    queries: int
    cross_every: int
    words: int
    positions: int
    start: int

    @property
    def grid(self) -> tuple[int, int]:
        """The rows and columns of patches that each of the two images fills."""
        side = self.image_size // self.patch_size
        return side // 2, side

    @classmethod
    def for_random_weights(cls, settings: ModelSettings, words: int, start: int) -> "Architecture":
        width, heads = settings.width, settings.heads
        encoder = Stack(width, 4 * width, settings.encoder_layers, heads, 1e-6)
        return cls(
            vision=encoder,
            qformer=encoder,
            language=Stack(width, 4 * width, settings.decoder_layers, heads, _OPT_EPSILON),
            image_size=RANDOM_IMAGE_SIZE,
            patch_size=8,
            queries=8,
            cross_every=2,
            words=words,
            positions=2048,
            start=start,
        )

    @classmethod
    def from_config(cls, config: Any) -> "Architecture":
        """Parses a `config.json`. Raises `ValueError` if it is invalid or not supported."""
        require_type(config, "blip-2")
        vision, qformer, text = (section(config, x, _DEFAULTS[x], _FIXED[x]) for x in _DEFAULTS)
        if text.get("word_embed_proj_dim") not in (None, text["hidden_size"]):
            raise ValueError("text_config.word_embed_proj_dim differs from its hidden_size")
        if vision["image_size"] % (2 * vision["patch_size"]):
            raise ValueError("its input image does not split into two halves of whole patches")
        return cls(
            vision=stack(vision, vision["intermediate_size"], vision["layer_norm_eps"]),
            qformer=stack(qformer, qformer["intermediate_size"], qformer["layer_norm_eps"]),
            language=stack(text, text["ffn_dim"], _OPT_EPSILON),
            image_size=vision["image_size"],
            patch_size=vision["patch_size"],
            queries=positive("num_query_tokens", config.get("num_query_tokens", 32), int),
            cross_every=qformer["cross_attention_frequency"],
            words=text["vocab_size"],
            positions=text["max_position_embeddings"],
            start=text["bos_token_id"],
        )
